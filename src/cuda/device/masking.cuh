// Applies a ScoreRule to the part of a row that a thread holds. `column_of(i)` is where its value i
// lies in the row.
#pragma once

#include <cmath>

#include "cuda/device/elements.cuh"
#include "cuda/device/row_stats.cuh"
#include "cuda/plan/score_rule.h"
#include "cuda/ptx/control.cuh"

namespace onchip::cuda {

inline constexpr float kHidden = -INFINITY;

__device__ inline bool contains(Interval<int> interval, int index) {
  return static_cast<unsigned>(index - interval.begin) <
         static_cast<unsigned>(interval.end - interval.begin);
}

// In place of an interval, for a thread whose columns are all visible and adjacent in the mask.
struct AllColumns {};

__device__ inline bool contains(AllColumns, int) { return true; }

// Even a NaN is hidden.
template <int kCount, class ColumnOf>
__device__ void hide_outside(float (&values)[kCount], Interval<int> visible, ColumnOf column_of) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (!contains(visible, column_of(i))) values[i] = kHidden;
  }
}

template <class T, int kRun, int kCount, class Visible, class ColumnOf>
__device__ void load_mask_runs(float (&added)[kCount], const T* row, int64_t col_stride,
                               Visible visible, ColumnOf column_of) {
  Packet<T, kRun> runs[kCount / kRun];
  if constexpr (std::is_same_v<Visible, AllColumns>) {
    col_stride = 1;
  } else {
    visible.begin &= -kRun;
  }
#pragma unroll
  for (int i = 0; i < kCount / kRun; ++i) {
    const int col = column_of(i * kRun);
    // Stepping takes fewer registers than an address for each.
    row += (col - (i == 0 ? 0 : column_of((i - 1) * kRun))) * col_stride;
    if constexpr (kRun == 1 && !std::is_same_v<Visible, AllColumns>) ptx::compute_now(row);
    if (contains(visible, col)) runs[i] = Packet<T, kRun>::at(row);
  }
#pragma unroll
  for (int i = 0; i < kCount / kRun * kRun; ++i) {
    if constexpr (std::is_same_v<T, bool>) {
      added[i] = runs[i / kRun][i % kRun] != 0 ? 0 : kHidden;
    } else {
      added[i] = runs[i / kRun][i % kRun];
    }
  }
}

// What the mask adds to each score. The thread's values are runs of kRun adjacent columns; any that
// follow the last run lie outside a row that is made of runs.
template <int kRun, int kCount, class Visible, class ColumnOf>
__device__ void load_mask(float (&added)[kCount], const DeviceMask& mask, int64_t row_offset,
                          Visible visible, ColumnOf column_of) {
  const auto load = [&]<class T>(const T* data) {
    if (kRun > 1 && mask.in_runs) {
      load_mask_runs<T, kRun>(added, data + row_offset, 1, visible, column_of);
    } else {
      load_mask_runs<T, 1>(added, data + row_offset, mask.col_stride, visible, column_of);
    }
  };
#pragma unroll
  for (float& value : added) value = 0;
  if (mask.data == nullptr) return;
  switch (mask.dtype) {
    case DType::kFloat16:
      return load(static_cast<const __half*>(mask.data));
    case DType::kBFloat16:
      return load(static_cast<const __nv_bfloat16*>(mask.data));
    case DType::kFloat32:
      return load(static_cast<const float*>(mask.data));
    default:
      return load(static_cast<const bool*>(mask.data));
  }
}

// Returns the maximum of `added`, and leaves the scores relative to it.
template <int kCount>
__device__ float add_mask(float (&scores)[kCount], const float (&added)[kCount], float gain) {
  const float bias = peak_of(added);
  // Such a mask swallows a finite score even in fp64: a row of the lowest float is uniform.
  if (fabsf(bias) >= 0x1p53F) gain *= 0x1p-80F;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    scores[i] = added[i] == kHidden ? kHidden : fmaf(scores[i], gain, added[i] - bias);
  }
  return bias;
}

}  // namespace onchip::cuda
