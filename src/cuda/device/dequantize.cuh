// Words of 4-bit codes to exact tensor-core operands, in nine instructions for fp16 and bf16 alike.
//
// A masked nibble, read as a 16-bit float, is its integer value times the smallest subnormal. One
// fused multiply-add lifts it into the normal range and subtracts the zero point, with no rounding:
//
//   word & 0x000f000f  ->  q * tiny        * kLiftLow   - z / kGain  =  (q - z) / kGain
//   word & 0x00f000f0  ->  16 q * tiny     * kLiftHigh  - z / kGain  =  (q - z) / kGain
//
// Scales are applied to the fp32 sums afterwards, so no weight is ever rounded.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

namespace onchip::cuda {

template <class Element>
struct Format;

template <>
struct Format<__half> {
  using Pair = __half2;
  static constexpr uint32_t kLiftLow = 0x78007800;     // 2^15; tiny is 2^-24
  static constexpr uint32_t kLiftHigh = 0x68006800;    // 2^11
  static constexpr uint32_t kMinusEight = 0xa400a400;  // -8 / kGain
  static constexpr float kGain = 0x1p9F;
};

template <>
struct Format<__nv_bfloat16> {
  using Pair = __nv_bfloat162;
  static constexpr uint32_t kLiftLow = 0x7f007f00;   // 2^127; tiny is 2^-133
  static constexpr uint32_t kLiftHigh = 0x7d007d00;  // 2^123
  static constexpr uint32_t kMinusEight = 0xbe00be00;
  static constexpr float kGain = 0x1p6F;
};

// Turns the codes of a thread's two rows into (code - zero) / kGain, for one run.
template <class Element>
class Dequantizer {
 public:
  // For a symmetric weight.
  Dequantizer() = default;

  // `zero_points` has the even row's in its low nibble and the odd row's above it.
  __device__ explicit Dequantizer(uint8_t zero_points) {
    const uint32_t both_halves = zero_points * 0x00010001U;
    even_ = fma(both_halves & kLow, F::kLiftLow | kSigns, kSigns);
    odd_ = fma(both_halves & kHigh, F::kLiftHigh | kSigns, kSigns);
  }

  __device__ uint4 fragment(uint32_t word) const {
    const uint32_t later = word >> 8;
    return {fma(word & kLow, F::kLiftLow, even_), fma(word & kHigh, F::kLiftHigh, odd_),
            fma(later & kLow, F::kLiftLow, even_), fma(later & kHigh, F::kLiftHigh, odd_)};
  }

 private:
  using F = Format<Element>;
  static constexpr uint32_t kLow = 0x000f000f;
  static constexpr uint32_t kHigh = 0x00f000f0;
  static constexpr uint32_t kSigns = 0x80008000;

  __device__ static uint32_t fma(uint32_t a, uint32_t b, uint32_t c) {
    const auto pair = [](const uint32_t& bits) {
      return reinterpret_cast<const typename F::Pair&>(bits);
    };
    const typename F::Pair result = __hfma2(pair(a), pair(b), pair(c));
    return reinterpret_cast<const uint32_t&>(result);
  }

  uint32_t even_ = F::kMinusEight;
  uint32_t odd_ = F::kMinusEight;
};

}  // namespace onchip::cuda
