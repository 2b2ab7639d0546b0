// Writes a warp's probabilities. They pass through shared memory in spans of 16 queries by 128 keys,
// which the copy engine takes from there while the warp goes on.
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

// The copy engine needs rows aligned to 16 bytes, which most lengths do not give. Half a warp then
// writes each row: its aligned middle in runs of 8, and its edges one by one.
__device__ inline void store_unaligned(uint32_t span, uint16_t* out, const HeadStrides& strides,
                                       int num_rows, int num_keys, int lane) {
  constexpr int kRun = kVectorBytes / 2;
  constexpr int kRowLanes = kSpanKeys / kRun;
  const int member = lane % kRowLanes;
  out += lane / kRowLanes * strides.row;
#pragma unroll 2
  for (int row = lane / kRowLanes; row < kWarpQueries; row += 2, out += 2 * strides.row) {
    const int count = row < num_rows ? num_keys : 0;
    const int to_boundary = -(reinterpret_cast<uintptr_t>(out) / 2) % kRun;
    const int head = strides.col == 1 ? min(to_boundary, count) : count;
    const int middle = (count - head) & -kRun;
    const int first = member * kRun;
    const uint4 run = shifted(ptx::load_shared(span + span_offset(row, first)),
                              ptx::load_shared(span + span_offset(row, (first + kRun) % kSpanKeys)),
                              to_boundary);
    if (first < middle) *reinterpret_cast<uint4*>(out + head + first) = run;
#pragma unroll 1
    for (int edge = member; edge < count - middle; edge += kRowLanes) {
      const int key = edge < head ? edge : edge + middle;
      out[key * strides.col] = *ptx::shared_pointer<uint16_t>(span + span_offset(row, key));
    }
  }
}

template <class Element>
class SpanWriter {
 public:
  __device__ explicit SpanWriter(const ProbsBlock& block) : p_(block.p), block_(block) {}

  // Writes zeros for a tile that is not visible.
  template <int kCount>
  __device__ void store(bool visible, const float (&weights)[kThreadRows][kCount],
                        const float (&factors)[kThreadRows], HeadIndex index,
                        const TilePlace& place) {
#pragma unroll
    for (int first = 0; first < kCount; first += kSpanValues) {
      const int first_key = place.first_key + first * kQuadLanes;
      if (first_key >= p_.num_keys || place.first_query >= place.num_queries) break;
      const uint32_t span = free_span();
      const uint32_t row = span + span_offset(place.lane % 16, place.lane / 16 * 8);
      if (visible) {
        fill(row, [&](int r, int i) {
          const float* two = &weights[r][first + i];
          return round_pair<Element>(two[0] * factors[r], two[1] * factors[r]);
        });
      } else {
        fill(row, [](int, int) { return 0U; });
      }
      send(span, index, place, first_key);
    }
  }

  // Shared memory must outlive the copies that read it.
  __device__ void finish() const { isa::cp_async_bulk_wait_group_read(isa::n32_t<0>{}); }

 private:
  static constexpr int kSpanValues = kSpanKeys / kQuadLanes;

  // `pair(r, i)` is the thread's values i and i + 1 of its row r.
  template <class Pair>
  __device__ static void fill(uint32_t row, Pair pair) {
#pragma unroll
    for (int i = 0; i < kSpanValues; i += 4) {
      // Within a chunk the swizzle makes a step along the row an exclusive or.
      const int offset = span_offset(0, i * kQuadLanes);
      ptx::store_matrices((row ^ offset % kChunkBytes) + (offset & -kChunkBytes),
                          {pair(0, i), pair(1, i), pair(0, i + 2), pair(1, i + 2)});
    }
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

  __device__ void send(uint32_t span, HeadIndex index, const TilePlace& place, int first_key) const {
    if (!p_.out_is_aligned) {
      const HeadStrides& strides = p_.out_strides;
      __syncwarp();
      store_unaligned(span,
                      static_cast<uint16_t*>(p_.out) + index.offset(strides) +
                          place.first_query * strides.row + first_key * strides.col,
                      strides, place.num_queries - place.first_query,
                      min(p_.num_keys - first_key, kSpanKeys), place.lane);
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
