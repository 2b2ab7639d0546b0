// Merges the parts of a row, from a block's warps or from several blocks, in a fixed order.
#pragma once

#include "cuda/decode/attend.cuh"

namespace onchip::cuda::decode {

// What a warp merges at once: four columns for each lane.
inline constexpr int kSpanColumns = 4 * kWarpSize;

struct RowSpan {
  int row;
  int column;  // this lane's first
  Stats stats;
  float4 mean = {};

  // `part_at(i)` is where part i of `count` starts.
  template <int kBatch, class PartAt>
  __device__ void merge(const DecodeParams& p, int count, PartAt part_at) {
    const auto load = [&](int index, int offset) {
      return *reinterpret_cast<const float4*>(part_at(index) + row * p.plan.row_floats + offset);
    };
#pragma unroll 1
    for (int first = 0; first < count; first += kBatch) {
      float4 means[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < count && column < p.value_dim) means[i] = load(first + i, 4 + column);
      }
      const RowLanes lanes(kBatch, 1, lane());
      Stats own[1];
      if (first + lanes.member < count) {
        const float4 saved = load(first + lanes.member, 0);
        own[0] = {saved.x, saved.y, saved.z};
      }
      Stats batch[1];
      Stats::merge_across(own, batch, lanes, p.rule.rate);
      const float kept = absorb(stats, batch[0], p.rule.rate);
      const float own_share =
          own[0].sum * own[0].factor_in(stats, p.rule.rate) * stats.reciprocal();
      mean = {mean.x * kept, mean.y * kept, mean.z * kept, mean.w * kept};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const float share = __shfl_sync(~0U, own_share, i);
        mean = {fmaf(share, means[i].x, mean.x), fmaf(share, means[i].y, mean.y),
                fmaf(share, means[i].z, mean.z), fmaf(share, means[i].w, mean.w)};
      }
    }
  }

  __device__ void save(const DecodeParams& p, float* part) const {
    auto* saved = reinterpret_cast<float4*>(part + row * p.plan.row_floats);
    if (column == 0) saved[0] = {stats.peak, stats.sum, stats.bias, 0};
    if (column < p.value_dim) saved[1 + column / 4] = mean;
  }

  template <class Element>
  __device__ void store(const DecodeParams& p, Item item) const {
    const auto [query, head] = item.row(p, row);
    if (column == 0 && p.lse.data != nullptr) {
      *p.lse.row(item.sequence, head, query) =
          stats.sum == 0 ? kHidden
                         : fmaf(stats.peak + stats.bias, p.rule.natural_rate, logf(stats.sum));
    }
    if (column >= p.value_dim) return;
    auto* out = reinterpret_cast<Element*>(p.out.row(item.sequence, head, query));
    const float four[] = {mean.x, mean.y, mean.z, mean.w};
    for (int i = 0; i < 4; ++i) out[(column + i) * p.out.strides.col] = Element(four[i]);
  }
};

// The block's warps deal out the spans of an item's rows.
template <class Visit>
__device__ void for_each_span(const DecodeParams& p, Item item, Visit visit) {
  const int row_spans = ceil_div(p.value_dim, kSpanColumns);
#pragma unroll 1
  for (int index = threadIdx.x / kWarpSize; index < item.num_rows(p) * row_spans;
       index += blockDim.x / kWarpSize) {
    const int row = row_spans == 1 ? index : index / 2;
    RowSpan span{row, (index - row * row_spans) * kSpanColumns + 4 * lane()};
    visit(span);
  }
}

}  // namespace onchip::cuda::decode
