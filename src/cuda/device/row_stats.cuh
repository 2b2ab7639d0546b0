// The maximum and the sum of a part of a row of scores, and how parts merge.
//
// Each thread exponentiates its scores against its own maximum, so it waits for nobody. One merge
// then gives the factor that turns them into probabilities.
#pragma once

#include <cfloat>

#include "cuda/layout/hardware.h"
#include "cuda/ptx/math.cuh"

namespace onchip::cuda {

__device__ inline int log2_of(int power) { return 31 - __clz(power); }

// The lanes of a warp that share a row: `size` of them, `step` apart. Both are powers of two, and
// either the step is 1 or the two fill the warp.
struct RowLanes {
  int size;
  int step;
  int member;  // this lane's place among them
  int row;     // and theirs among the warp's rows

  __device__ RowLanes(int size, int step, int lane)
      : size(size),
        step(step),
        member(lane >> log2_of(step) & (size - 1)),
        row(step == 1 ? lane >> log2_of(size) : lane & (step - 1)) {}

  __device__ int num_rows() const { return kWarpSize >> log2_of(size); }

  template <class Combine>
  __device__ float reduce(float value, Combine combine) const {
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      if (distance < size) value = combine(value, __shfl_xor_sync(~0U, value, distance * step));
    }
    return value;
  }
};

// Finite even if every value is hidden, so that those weigh 0 and never NaN.
template <int kCount>
__device__ float peak_of(const float (&values)[kCount]) {
  float peaks[2] = {-FLT_MAX, -FLT_MAX};  // two chains, since a warp may be alone on its scheduler
#pragma unroll
  for (int i = 0; i < kCount; ++i) peaks[i % 2] = fmaxf(peaks[i % 2], values[i]);
  return fmaxf(peaks[0], peaks[1]);
}

// A score s weighs 2^(rate * (s - bias - peak)). `bias` is the maximum of the mask that was added:
// apart from the peak, a large mask costs the scores no digits. The default is an empty part.
template <bool kBiased>
struct RowStats {
  float peak = -FLT_MAX;
  float sum = 0;
  float bias = kBiased ? -FLT_MAX : 0;

  // Replaces scores, which are relative to `bias`, by their weights. None exceeds `peak`.
  template <int kCount>
  __device__ static RowStats exponentiate(float (&scores)[kCount], float peak, float bias,
                                          float rate) {
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      // One fused multiply-add would do, but it rounds rate * peak, which fails for huge scores.
      scores[i] = ptx::exp2((scores[i] - peak) * rate);
      sums[i % 2] += scores[i];
    }
    return {peak, sums[0] + sums[1], kBiased ? bias : 0};
  }

  // Turns weights against this into probabilities. A row with nothing kept gives zeros.
  __device__ float reciprocal() const { return sum == 0 ? 0 : ptx::reciprocal(sum); }

  // Turns this part's weights into weights against `whole`.
  __device__ float factor_in(const RowStats& whole, float rate) const {
    return ptx::exp2((peak_over(whole.bias) - whole.peak) * rate);
  }

  __device__ void merge(const RowStats& other, float rate) {
    RowStats both;
    if constexpr (kBiased) both.bias = fmaxf(bias, other.bias);
    both.peak = fmaxf(peak_over(both.bias), other.peak_over(both.bias));
    both.sum = sum * factor_in(both, rate) + other.sum * other.factor_in(both, rate);
    *this = both;
  }

  // Every lane gets the same bits.
  __device__ void merge_across(const RowLanes& lanes, float rate) {
    const auto larger = [](float a, float b) { return fmaxf(a, b); };
    RowStats all;
    if constexpr (kBiased) all.bias = lanes.reduce(bias, larger);
    all.peak = lanes.reduce(peak_over(all.bias), larger);
    all.sum = lanes.reduce(sum * factor_in(all, rate), __fadd_rn);
    *this = all;
  }

 private:
  __device__ float peak_over(float base) const { return kBiased ? peak + (bias - base) : peak; }
};

}  // namespace onchip::cuda
