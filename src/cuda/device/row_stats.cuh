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

  // Of each of `values`, which go side by side so that their shuffles overlap.
  template <int kCount, class Combine>
  __device__ void reduce(float (&values)[kCount], Combine combine) const {
    if (size == 4) {  // a third shuffle costs less than waiting for the first
      for (float& value : values) {
        const auto from = [&](int distance) {
          return __shfl_xor_sync(~0U, value, distance * step);
        };
        value = combine(combine(value, from(1)), combine(from(2), from(3)));
      }
      return;
    }
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      if (distance >= size) break;
      for (float& value : values)
        value = combine(value, __shfl_xor_sync(~0U, value, distance * step));
    }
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

  // Turns weights against this into probabilities. A row with nothing kept gives zeros.
  __device__ float reciprocal() const { return sum == 0 ? 0 : ptx::reciprocal(sum); }

  __device__ float log2_sum() const { return sum == 0 ? 0 : __log2f(sum); }

  // Turns this part's weights into weights against `whole`.
  __device__ float factor_in(const RowStats& whole, float rate) const {
    return ptx::exp2((peak_over(whole.bias) - whole.peak) * rate);
  }

  // Takes the weights against the larger of the two peaks from now on.
  __device__ void raise_to(const RowStats& other, float rate) {
    RowStats both;
    if constexpr (kBiased) both.bias = fmaxf(bias, other.bias);
    both.peak = fmaxf(peak_over(both.bias), other.peak_over(both.bias));
    both.sum = sum * factor_in(both, rate);
    *this = both;
  }

  __device__ void merge(const RowStats& other, float rate) {
    raise_to(other, rate);
    sum += other.sum * other.factor_in(*this, rate);
  }

  // Gives every lane the largest peaks, and leaves the sums alone.
  template <int kRows>
  __device__ static void share_peaks(RowStats (&rows)[kRows], const RowLanes& lanes) {
    const auto larger = [](float a, float b) { return fmaxf(a, b); };
    float biases[kRows];
    float peaks[kRows];
    for (int r = 0; r < kRows; ++r) biases[r] = rows[r].bias;
    if constexpr (kBiased) lanes.reduce(biases, larger);
    for (int r = 0; r < kRows; ++r) peaks[r] = rows[r].peak_over(biases[r]);
    lanes.reduce(peaks, larger);
    for (int r = 0; r < kRows; ++r) rows[r] = {peaks[r], rows[r].sum, biases[r]};
  }

  // For lanes that share their peaks.
  template <int kRows>
  __device__ static void share_sums(RowStats (&rows)[kRows], const RowLanes& lanes) {
    float sums[kRows];
    for (int r = 0; r < kRows; ++r) sums[r] = rows[r].sum;
    lanes.reduce(sums, __fadd_rn);
    for (int r = 0; r < kRows; ++r) rows[r].sum = sums[r];
  }

  // Merges every lane's parts, of which part i belongs to row i % kRows. Every lane gets the same
  // bits. The array is flat because nvcc 13.0 zeroes a nested one, whatever its members' defaults.
  template <int kRows, int kParts>
  __device__ static void merge_across(const RowStats (&parts)[kParts], RowStats (&rows)[kRows],
                                      const RowLanes& lanes, float rate) {
    for (int r = 0; r < kRows; ++r) {
      RowStats top = parts[r];
      for (int i = r + kRows; kBiased && i < kParts; i += kRows)
        top.bias = fmaxf(top.bias, parts[i].bias);
      top.peak = parts[r].peak_over(top.bias);
      for (int i = r + kRows; i < kParts; i += kRows)
        top.peak = fmaxf(top.peak, parts[i].peak_over(top.bias));
      rows[r] = {top.peak, 0, top.bias};
    }
    share_peaks(rows, lanes);
    for (int i = 0; i < kParts; ++i) {
      rows[i % kRows].sum += parts[i].sum * parts[i].factor_in(rows[i % kRows], rate);
    }
    share_sums(rows, lanes);
  }

  template <int kRows>
  __device__ static void merge_across(RowStats (&rows)[kRows], const RowLanes& lanes, float rate) {
    RowStats parts[kRows];
    for (int r = 0; r < kRows; ++r) parts[r] = rows[r];
    merge_across(parts, rows, lanes, rate);
  }

 private:
  __device__ float peak_over(float base) const { return kBiased ? peak + (bias - base) : peak; }
};

// Merges any number of parts, and carries along what rounding takes from the sum.
template <bool kBiased>
class RunningStats {
 public:
  __device__ void add(const RowStats<kBiased>& part, float rate) {
    const RowStats<kBiased> before = stats_;
    stats_.raise_to(part, rate);
    lost_ *= before.factor_in(stats_, rate);
    add(part.sum * part.factor_in(stats_, rate));
  }

  // Of weights against the peak so far.
  __device__ void add(float part_sum) {
    const float added = lost_ + part_sum;
    const float sum = __fadd_rn(stats_.sum, added);
    lost_ = added - __fsub_rn(sum, stats_.sum);
    stats_.sum = sum;
  }

  __device__ const RowStats<kBiased>& total() const { return stats_; }

 private:
  RowStats<kBiased> stats_;
  float lost_ = 0;
};

}  // namespace onchip::cuda
