// Writes a warp's tile of probabilities, through its span in shared memory.
#pragma once

#include "cuda/probs/span.cuh"
#include "cuda/probs_portable/block.cuh"

namespace onchip::cuda {

template <class Element>
__device__ void fill_span(uint32_t span,
                          const float (&values)[kThreadRows][kSpanKeys / kQuadLanes]) {
  const unsigned lane = TilePlace::fresh_lane();
  const uint32_t first = span + span_offset(lane / kQuadLanes, lane % kQuadLanes * 2);
#pragma unroll
  for (int i = 0; i < kSpanKeys / kQuadLanes; i += 2) {
    for (int r = 0; r < kThreadRows; ++r) {
      *ptx::shared_pointer<uint32_t>(further_in_span(first, 8 * r, TilePlace::key_step(i))) =
          round_pair<Element>(values[r][i], values[r][i + 1]);
    }
  }
}

// Half a warp writes each row.
__device__ inline void store_aligned(uint32_t span, const SpanTarget& target) {
  const unsigned lane = TilePlace::fresh_lane();
  const int key = lane % 16 * 8;
  const int half = lane / 16 * 8;
  const int num_rows = key < target.num_keys ? target.num_rows - half : 0;
  uint16_t* out = target.first + half * target.strides.row + key;
  uint4 runs[8];
#pragma unroll
  for (int row = 0; row < 8; ++row) {
    runs[row] = ptx::load_shared(span + half * kChunkBytes + span_offset(row, key));
  }
#pragma unroll
  for (int row = 0; row < 8; ++row, out += target.strides.row) {
    if (row < num_rows) __stwb(reinterpret_cast<uint4*>(out), runs[row]);
  }
}

template <class Element, class Tile>
__device__ void store_tile(const PortableBlock& block, const Tile& tile, const TilePlace& place) {
  const PortableProbsParams& p = block.p;
  const SpanTarget target{static_cast<uint16_t*>(p.out) + out_offset(p, block.item.head, place),
                          p.out_strides, p.rule.band.num_queries() - place.first_query,
                          min(p.num_keys - place.first_key, kSpanKeys)};
  if (target.num_rows <= 0) return;
  __syncwarp();  // the last tile has left the span
  fill_span<Element>(block.span(), tile.values);
  __syncwarp();  // and this one is in it
  if (p.out_is_aligned) {
    store_aligned(block.span(), target);
  } else {
    store_unaligned(block.span(), target);
  }
}

}  // namespace onchip::cuda
