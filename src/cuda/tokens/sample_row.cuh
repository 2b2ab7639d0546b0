// A row of logits, of which each warp reads one span, and the masses of its tokens.
#pragma once

#include <cmath>

#include "core/tokens.h"
#include "cuda/ptx/math.cuh"
#include "cuda/tokens/sample_team.cuh"

namespace onchip::cuda::sampler {

struct Params {
  DeviceMatrix<const char> logits;
  DeviceMatrix<const char> counters;  // one row, with no data if there are none
  DeviceMatrix<int32_t> tokens;       // one row
  Sampling sampling;
  float rate;       // log2(e) / temperature
  float peak_mass;  // as large as lets a row's sum fit
  int vocabulary;
  int span;  // of a warp, in whole octets
  int num_blocks;
};

// Keys are in the order of their logits. Both zeros have one key, and NaN has the largest.
__device__ inline uint32_t key_of(float logit) {
  const uint32_t bits = __float_as_uint(__fadd_rn(logit, 0));
  return bits ^ (static_cast<int32_t>(bits) >> 31 | 0x80000000U);
}

__device__ inline float logit_of(uint32_t key) {
  return __uint_as_float(key ^ (static_cast<int32_t>(~key) >> 31 | 0x80000000U));
}

class Row {
 public:
  __device__ Row(const Params& p, int64_t index) : p_(p), index_(index) {}

  // This lane's octet of the columns from `offset` on in a warp's span; -inf past its end.
  __device__ Octet read(int warp, int offset) const {
    const int end = min((warp + 1) * p_.span, p_.vocabulary);
    return {p_.logits, index_, first_token(warp, offset) + lane_index() * kOctet, end, -INFINITY};
  }

  __device__ int first_token(int warp, int offset) const { return warp * p_.span + offset; }

  // Calls visit(octet, its first token).
  template <class Visit>
  __device__ void sweep(int warp, const Visit& visit) const {
#pragma unroll 1
    for (int offset = 0; offset < p_.span; offset += kWarpCols)
      visit(read(warp, offset), first_token(warp, offset) + lane_index() * kOctet);
  }

 private:
  const Params& p_;
  const int64_t index_;
};

// Probabilities before they are divided by their sum, in fixed point.
struct Masses {
  const Params& p;
  float peak;
  uint32_t least = 0;  // the key of the last logit that is kept

  __device__ bool keeps(float logit) const { return key_of(logit) >= least; }

  __device__ Mass of(float logit) const {
    return keeps(logit) ? __float2ull_rn(ptx::exp2((logit - peak) * p.rate) * p.peak_mass) : 0;
  }
};

}  // namespace onchip::cuda::sampler
