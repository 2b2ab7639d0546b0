// Elementary functions on the vector unit, in float32. Metalium's own are too coarse for softmax.
#pragma once

#include "sfpi.h"

namespace onchip::tenstorrent {

using sfpi::vFloat;
using sfpi::vInt;
using sfpi::vUInt;

constexpr uint32_t kInfinity = 0x7f800000;
constexpr uint32_t kMinusInfinity = 0xff800000;
constexpr uint32_t kLowest = 0xff7fffff;

sfpi_inline vFloat from_bits(uint32_t bits) { return sfpi::reinterpret<vFloat>(vUInt(bits)); }
sfpi_inline vUInt bits_of(vFloat x) { return sfpi::reinterpret<vUInt>(x); }

// Not vec_min_max: the compiler does not see that it changes its operands.
sfpi_inline vFloat larger(vFloat a, vFloat b) {
  v_if(a >= b) { b = a; }
  v_endif;
  return b;
}

// Packing a tile would drop the low bits.
sfpi_inline vFloat round_to_bfloat16(vFloat x) {
  return sfpi::reinterpret<vFloat>(sfpi::float_to_fp16b(x, /*stochastic*/ 0));
}

// e^x for x <= 0, within 1e-5: exactly 1 at 0, and exactly 0 from -88 down.
sfpi_inline vFloat exponential(vFloat x) {
  const vFloat power = larger(-127.0F, x * 1.44269504F);
  // The sum's low bits are round(power) + 127, which is the exponent field of 2^round(power).
  const vFloat magic = 0x1.8p23F + 127;
  const vFloat shifted = power + magic;
  const vFloat rest = power - (shifted - magic);
  // A minimax fit of 2^rest on [-1/2, 1/2].
  vFloat series = rest * 0.009582854F + 0.05590643F;
  series = series * rest + 0.24024099F;
  series = series * rest + 0.69312418F;
  series = series * rest + sfpi::vConst1;
  return series * sfpi::reinterpret<vFloat>(bits_of(shifted) << 23);
}

// 1 / x for a positive x. Negating the exponent is 12% off at most, and each step squares that.
sfpi_inline vFloat reciprocal(vFloat x) {
  vFloat y = sfpi::reinterpret<vFloat>(vUInt(0x7ef311c7U) - bits_of(x));
  const vFloat negated = sfpi::setsgn(x, 1);  // -x crashes Blackhole's compiler
  for (int step = 0; step < 3; ++step) y = y * (negated * y + sfpi::vConst1) + y;
  return y;
}

// cap * tanh(x / cap). Near 0 it is a series in x, which a huge cap leaves unchanged.
sfpi_inline vFloat soft_cap(vFloat x, uint32_t cap, uint32_t inverse_cap) {
  const vFloat ratio = sfpi::setsgn(x, 0) * from_bits(inverse_cap);
  const vFloat decay = exponential(ratio * -2.0F);
  vFloat capped = reciprocal(decay + sfpi::vConst1) * (vFloat(sfpi::vConst1) - decay);
  capped = sfpi::setsgn(capped * from_bits(cap), x);
  v_if(ratio < 0.25F) {
    const vFloat square = ratio * ratio;
    vFloat series = square * (-17.0F / 315) + 2.0F / 15;
    series = series * square + -1.0F / 3;
    capped = x * (series * square + sfpi::vConst1);
  }
  v_endif;
  return capped;
}

}  // namespace onchip::tenstorrent
