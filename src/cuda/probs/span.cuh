// A span of 16 queries by 128 keys in shared memory, and how a warp writes it to rows that the copy
// engine cannot address. Most lengths give such rows.
#pragma once

#include "cuda/device/score_tile.cuh"
#include "cuda/plan/probs_plan.h"
#include "cuda/probs/head.cuh"
#include "cuda/ptx/shared.cuh"

namespace onchip::cuda {

// A span is two stacks of swizzled chunks.
__device__ inline int span_offset(unsigned row, unsigned key) {
  return key / kChunkInputs * (kSpanBytes / 2) + swizzled(row, 2 * (key % kChunkInputs));
}

// Adds an offset that shares no bit with the address's place in the span. Within a chunk the
// swizzle makes a step along the row an exclusive or.
__device__ inline uint32_t further_in_span(uint32_t address, int rows, int keys) {
  const int offset = span_offset(rows, keys);
  return (address ^ offset % kChunkBytes) + (offset & -kChunkBytes);
}

// The 8 elements that follow the first `skipped` of `low` and `high`.
__device__ inline uint4 shifted(uint4 low, uint4 high, int skipped) {
  uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  for (int i = 0; i < 6; ++i) words[i] = (skipped & 4) != 0 ? words[i + 2] : words[i];
  for (int i = 0; i < 5; ++i) words[i] = (skipped & 2) != 0 ? words[i + 1] : words[i];
  for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], 16 * skipped);
  return {words[0], words[1], words[2], words[3]};
}

__device__ inline int64_t out_offset(const ProbsTask& p, int head, const TilePlace& place) {
  const HeadStrides& strides = p.out_strides;
  return HeadIndex(p, head).offset(strides) + place.first_query * strides.row +
         place.first_key * strides.col;
}

// Where a span goes.
struct SpanTarget {
  uint16_t* first;
  const HeadStrides& strides;
  int num_rows;
  int num_keys;

  // Keys before a contiguous row's first aligned run of 8.
  __device__ int head_of(unsigned row) const {
    const auto start = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(first));
    return -(start / 2 + row * static_cast<uint32_t>(strides.row)) % 8;
  }
};

// Half a warp writes each row. The other half takes the row 8 further on, which is aligned alike.
__device__ inline void store_runs(uint32_t span, const SpanTarget& target, unsigned lane) {
  constexpr int kBatch = 2;
  const int key = lane % 16 * 8;
  const int half = lane / 16 * 8;
  span += half * kChunkBytes;
  uint16_t* out = target.first + half * target.strides.row + key;
#pragma unroll 1
  for (int first = 0; first < 8; first += kBatch) {
    uint4 values[kBatch];
#pragma unroll
    for (int row = first; row < first + kBatch; ++row) {
      const auto run = [&](int at) { return ptx::load_shared(span + span_offset(row, at)); };
      values[row - first] = shifted(run(key), run((key + 8) % kSpanKeys), target.head_of(row));
    }
#pragma unroll
    for (int row = first; row < first + kBatch; ++row, out += target.strides.row) {
      const int head = target.head_of(row);
      if (half + row < target.num_rows && head + key + 8 <= target.num_keys) {
        __stwb(reinterpret_cast<uint4*>(out + head), values[row - first]);
      }
    }
  }
}

// Four lanes take each row, and the one 8 further on.
__device__ inline void store_edges(uint32_t span, const SpanTarget& target, unsigned lane) {
  const int row = lane / kQuadLanes;
  const int head =
      target.strides.col == 1 ? min(target.head_of(row), target.num_keys) : target.num_keys;
  const int middle = (target.num_keys - head) & -8;
  uint16_t* out = target.first + row * target.strides.row;
#pragma unroll 1
  for (int edge = lane % kQuadLanes; edge < target.num_keys - middle; edge += kQuadLanes) {
    const int key = edge < head ? edge : edge + middle;
    const auto* from = ptx::shared_pointer<uint16_t>(span + span_offset(row, key));
    const uint16_t values[] = {from[0], from[8 * kChunkInputs]};
    uint16_t* to = out + key * target.strides.col;
    if (row < target.num_rows) to[0] = values[0];
    if (row + 8 < target.num_rows) to[8 * target.strides.row] = values[1];
  }
}

__device__ inline void store_unaligned(uint32_t span, const SpanTarget& target) {
  const unsigned lane = TilePlace::fresh_lane();
  if (target.strides.col == 1) store_runs(span, target, lane);
  store_edges(span, target, lane);
}

}  // namespace onchip::cuda
