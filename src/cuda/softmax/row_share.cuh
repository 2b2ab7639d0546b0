// One thread's share of a row.
//
//   row:  | edge | run 0 | run 1 | run 2 | run 3 | run 4 | edge |     runs are aligned to 16 bytes
//           0 1      0       1       2       0       1     2 0 1      the member that holds each
#pragma once

#include "cuda/device/masking.cuh"
#include "cuda/device/row_stats.cuh"
#include "cuda/softmax/params.h"

namespace onchip::cuda {

template <class Element, RowTile kTile>
class RowShare {
 public:
  using Stats = RowStats<kTile.masked>;

  __device__ RowShare(const SoftmaxParams& p, int64_t row, int member) : p_(p), member_(member) {
    const bool exists = row < p.rows.num_rows();
    const RowPlace place = p.rows.place_of(row);
    x_ = static_cast<const Element*>(p.x) + place.x;
    y_ = static_cast<Element*>(p.y) + place.y;
    mask_offset_ = place.mask;
    cols_ = exists ? p.cols : 0;
    visible_ = kTile.masked && exists ? p.rule.band.keys_of(place.query) : Interval{0, cols_};
    const int to_boundary = -(reinterpret_cast<uintptr_t>(x_) / sizeof(Element)) % kRun;
    runs_.begin = min(to_boundary, cols_);
    runs_.end = runs_.begin + ((cols_ - runs_.begin) & -kRun);
  }

  // Keeps the chunk's weights against its own maximum.
  __device__ Stats exponentiate(int chunk) {
    const auto column = [&](int i) { return column_of(chunk, i); };
    Packet<Element, kRun> runs[kNumRuns];
    Packet<Element, 1> edges[kTile.num_edges + 1];
#pragma unroll
    for (int i = 0; i < kCount; i += i < kTile.num_values ? kRun : 1) {
      if (column(i) >= visible_.end) continue;
      const Element* from = x_ + column(i) * stride(p_.x_col_stride);
      if (i < kTile.num_values) {
        runs[i / kRun] = Packet<Element, kRun>::at(from);
      } else {
        edges[i - kTile.num_values] = Packet<Element, 1>::at(from);
      }
    }
    float added[kCount];
    if constexpr (kTile.masked) {
      load_mask<kRun>(added, p_.rule.mask, mask_offset_, visible_, column);
      hide_outside(added, visible_, column);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const bool in_run = i < kTile.num_values;
      values_[i] = in_run ? runs[i / kRun][i % kRun] : edges[i - kTile.num_values][0];
      if constexpr (!kTile.masked) {
        const bool held = column(in_run ? i / kRun * kRun : i) < cols_;
        values_[i] = fmaf(values_[i], p_.rule.gain, held ? 0 : kHidden);
      }
    }
    const float bias = kTile.masked ? add_mask(values_, added, p_.rule.gain) : 0;
    Stats stats{peak_of(values_), 0, bias};
#pragma unroll
    for (float& value : values_) {
      value = ptx::exp2((value - stats.peak) * p_.rule.rate);
      stats.sum += value;
    }
    return stats;
  }

  __device__ void store(int chunk, float factor) const {
#pragma unroll
    for (int i = 0; i < kCount; i += i < kTile.num_values ? kRun : 1) {
      const int col = column_of(chunk, i);
      if (col >= cols_) continue;
      Element* to = y_ + col * stride(p_.y_col_stride);
      if (i < kTile.num_values) {
        Packet<Element, kRun>::store(to, values_ + i, factor);
      } else {
        Packet<Element, 1>::store(to, values_ + i, factor);
      }
    }
  }

  __device__ void move_to(int member) { member_ = member; }

  // Has the columns computed afresh, where the compiler would keep them in registers and spill. It
  // sees through anything less than a shuffle.
  __device__ void forget_columns() { member_ = __shfl_sync(~0U, member_, threadIdx.x); }

  // The first run of y that a member writes.
  __device__ float4* inbox_of(int member) const {
    return reinterpret_cast<float4*>(y_ + runs_.begin) + member;
  }

 private:
  static constexpr int kRun = kTile.run_length(sizeof(Element));
  static constexpr int kNumRuns = kTile.num_values / kRun;
  static constexpr int kCount = kTile.num_values + kTile.num_edges;

  __device__ static int64_t stride(int64_t given) { return kRun == 1 ? given : 1; }

  // Past the row's end where the thread has nothing to hold. The first chunk has the edges.
  __device__ int column_of(int chunk, int i) const {
    const int num_members = p_.plan.num_members() * (kTile.relays ? p_.plan.num_slices : 1);
    if (i >= kTile.num_values) {
      const int edge = member_ + (i - kTile.num_values) * num_members;
      return chunk > 0 ? cols_ : edge < runs_.begin ? edge : edge - runs_.begin + runs_.end;
    }
    const int first = runs_.begin + ((chunk * kNumRuns + i / kRun) * num_members + member_) * kRun;
    return (kRun == 1 || first < runs_.end ? first : cols_) + i % kRun;
  }

  const SoftmaxParams& p_;
  int member_;
  const Element* x_;
  Element* y_;
  int64_t mask_offset_;
  int cols_;
  Interval<int> visible_;
  Interval<int> runs_;
  float values_[kCount];
};

}  // namespace onchip::cuda
