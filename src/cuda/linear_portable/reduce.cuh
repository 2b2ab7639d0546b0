// Adds the parts of k in shared memory, in fp32 and in a fixed order, and writes y.
//
// The inbox is laid out as [tile][token tile][part][lane].
#pragma once

#include "cuda/device/fragment.cuh"
#include "cuda/linear_portable/warp.cuh"

namespace onchip::cuda::linear_portable {

__device__ inline uint32_t inbox(const Params& p, const Warp& warp, int fragment, int part) {
  return ptx::shared_base() + p.plan.inbox_offset +
         (fragment * p.plan.split.num_parts() + part) * kFragmentBytes + warp.lane * sizeof(float4);
}

// Leaves the sums zero.
template <class Tile>
__device__ void send_sums(const Params& p, const Warp& warp, int round, typename Tile::Sums& sums) {
  if (p.plan.split.rounds == 1) __syncthreads();  // no warp still reads what the inbox lies over
  const int part = round * p.plan.split.teams + warp.team;
#pragma unroll
  for (int r = 0; r < Tile::kRowTiles; ++r) {
#pragma unroll
    for (int t = 0; t < Tile::kTokenTiles; ++t) {
      const int fragment = (warp.first_tile + r) * Tile::kTokenTiles + t;
      ptx::store_shared(inbox(p, warp, fragment, part), sums[r][t]);
      sums[r][t] = {};
    }
  }
}

template <class Tile>
__device__ void add_and_store(const Params& p, const Warp& warp) {
  __syncthreads();  // the inbox is full
#pragma unroll 1
  for (unsigned fragment = warp.index; fragment < warp.tiles.size * Tile::kTokenTiles;
       fragment += p.plan.num_warps()) {
    const int row =
        (warp.tiles.begin + fragment / Tile::kTokenTiles) * kTileRows + warp.lane / 4 * 2;
    const int token = fragment % Tile::kTokenTiles * kTileTokens + warp.lane % 4 * 2;
    if (row >= p.n || token >= warp.tokens.size) continue;
    const int64_t element = (warp.tokens.begin + token) * p.y.row_stride + row * p.y.col_stride;
    const FragmentStore<typename Tile::Element> store{p.y, p.y.data + element * p.y.element_bytes,
                                                      row + 1 < p.n, token + 1 < warp.tokens.size};
    store(add_parts(inbox(p, warp, fragment, 0), p.plan.split.num_parts(), kFragmentBytes));
  }
}

}  // namespace onchip::cuda::linear_portable
