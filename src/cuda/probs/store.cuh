// Writes a warp's probabilities. They pass through shared memory in spans of 16 queries by 128
// keys, which the copy engine takes from there while the warp goes on.
#pragma once

#include "cuda/device/score_tile.cuh"
#include "cuda/probs/block.cuh"

namespace onchip::cuda {

// A span is two stacks of swizzled chunks.
__device__ inline int span_offset(unsigned row, unsigned key) {
  return key / kChunkInputs * (kSpanBytes / 2) + swizzled(row, 2 * (key % kChunkInputs));
}

// The 8 elements that follow the first `skipped` of `low` and `high`.
__device__ inline uint4 shifted(uint4 low, uint4 high, int skipped) {
  uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  for (int i = 0; i < 6; ++i) words[i] = (skipped & 4) != 0 ? words[i + 2] : words[i];
  for (int i = 0; i < 5; ++i) words[i] = (skipped & 2) != 0 ? words[i + 1] : words[i];
  for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], 16 * skipped);
  return {words[0], words[1], words[2], words[3]};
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
template <bool kAligned>
__device__ void store_runs(uint32_t span, const SpanTarget& target, unsigned lane) {
  constexpr int kBatch = kAligned ? 4 : 2;
  const int key = lane % 16 * 8;
  const int half = lane / 16 * 8;
  span += half * kChunkBytes;
  uint16_t* out = target.first + half * target.strides.row + key;
#pragma unroll 1
  for (int first = 0; first < 8; first += kBatch) {
    uint4 values[kBatch];
#pragma unroll
    for (int row = first; row < first + kBatch; ++row) {
      values[row - first] = ptx::load_shared(span + span_offset(row, key));
      if constexpr (!kAligned) {
        const uint4 next = ptx::load_shared(span + span_offset(row, (key + 8) % kSpanKeys));
        values[row - first] = shifted(values[row - first], next, target.head_of(row));
      }
    }
#pragma unroll
    for (int row = first; row < first + kBatch; ++row, out += target.strides.row) {
      const int head = kAligned ? 0 : target.head_of(row);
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

template <class Element>
class SpanWriter {
 public:
  __device__ explicit SpanWriter(const ProbsBlock& block) : p_(block.p), block_(block) {}

  template <int kCount>
  __device__ void store(const float (&weights)[kThreadRows][kCount],
                        const float (&factors)[kThreadRows], HeadIndex index, TilePlace place) {
#pragma unroll
    for (int first = 0; first < kCount; first += kSpanValues, place.first_key += kSpanKeys) {
      store_span(index, place, [&](int r, int i) {
        const float* two = &weights[r][first + i];
        return round_pair<Element>(two[0] * factors[r], two[1] * factors[r]);
      });
    }
  }

  __device__ void store_zeros(int num_keys, HeadIndex index, TilePlace place) {
#pragma unroll 1
    for (; num_keys > 0; num_keys -= kSpanKeys, place.first_key += kSpanKeys) {
      store_span(index, place, [](int, int) { return 0U; });
    }
  }

  // Shared memory must outlive the copies that read it.
  __device__ void finish() const { isa::cp_async_bulk_wait_group_read(isa::n32_t<0>{}); }

 private:
  static constexpr int kSpanValues = kSpanKeys / kQuadLanes;

  // `pair(r, i)` is the thread's values i and i + 1 of its row r.
  template <class Pair>
  __device__ void store_span(HeadIndex index, const TilePlace& place, Pair pair) {
    if (place.first_key >= p_.num_keys || place.first_query >= p_.rule.band.num_queries()) return;
    const uint32_t span = free_span();
    const uint32_t row = span + span_offset(place.lane() % 16, place.lane() / 16 * 8);
#pragma unroll
    for (int i = 0; i < kSpanValues; i += 4) {
      // Within a chunk the swizzle makes a step along the row an exclusive or.
      const int offset = span_offset(0, i * kQuadLanes);
      ptx::store_matrices((row ^ offset % kChunkBytes) + (offset & -kChunkBytes),
                          {pair(0, i), pair(1, i), pair(0, i + 2), pair(1, i + 2)});
    }
    send(span, index, place);
  }

  __device__ uint32_t free_span() {
    if (p_.plan.num_spans == 1) {
      isa::cp_async_bulk_wait_group_read(isa::n32_t<0>{});
    } else {
      isa::cp_async_bulk_wait_group_read(isa::n32_t<1>{});
      side_ ^= 1;
    }
    __syncwarp();
    return block_.span(block_.warp, side_);
  }

  __device__ void send(uint32_t span, HeadIndex index, const TilePlace& place) const {
    const int first_key = place.first_key;
    if (!p_.out_is_aligned || p_.plan.by_hand) {
      const HeadStrides& strides = p_.out_strides;
      const SpanTarget target{static_cast<uint16_t*>(p_.out) + index.offset(strides) +
                                  place.first_query * strides.row + first_key * strides.col,
                              strides, p_.rule.band.num_queries() - place.first_query,
                              min(p_.num_keys - first_key, kSpanKeys)};
      unsigned lane = TilePlace::lane();
      ptx::compute_now(lane);  // or what follows from it would hold registers throughout the kernel
      __syncwarp();
      if (p_.out_is_aligned) {
        store_runs<true>(span, target, lane);
      } else {
        if (strides.col == 1) store_runs<false>(span, target, lane);
        store_edges(span, target, lane);
      }
      return;
    }
    isa::fence_proxy_async(isa::space_shared);
    __syncwarp();
    if (ptx::elect_one()) {  // always the same lane, so its groups are the ones to wait for
      for (int key = 0; key < kSpanKeys; key += kChunkInputs) {
        const int32_t corner[] = {first_key + key, place.first_query, index.head, index.batch};
        isa::cp_async_bulk_tensor(isa::space_global, isa::space_shared, &p_.out_map, corner,
                                  ptx::shared_pointer<char>(span + span_offset(0, key)));
      }
      isa::cp_async_bulk_commit_group();
    }
  }

  const ProbsParams& p_;
  const ProbsBlock& block_;
  int side_ = 0;
};

}  // namespace onchip::cuda
