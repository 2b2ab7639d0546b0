// y[m, n] = x[m, k] * dequantize(w[n, k])^T + bias, for any m, with what every GPU since Ampere
// has.
//
// A block takes some tiles of w for up to 64 tokens, and all of k. The warps of a team share x and
// split the tiles; where the tiles are too few to occupy an SM, several teams split k:
//
//   k:  | team 0 | team 1 | team 2 | team 0 | team 1 | ...  ->  fp32 parts  ->  y
//
// Blocks never meet, so nothing but y is written to device memory.
#pragma once

#include "cuda/layout/runs.h"
#include "cuda/linear_portable/multiply.cuh"
#include "cuda/linear_portable/reduce.cuh"

namespace onchip::cuda::linear_portable {

template <class Tile>
__global__ void __launch_bounds__(Tile::kMaxThreads, 1)
    w4a16_portable(const __grid_constant__ Params p) {
  ptx::release_next_kernel();
  const Warp warp(p);
  if (warp.tokens.size <= 0) return;
  const Bias bias(p.bias, warp.team == 0, warp.first_row(), p.n, warp.lane);
  if (Tile::scatters_x(p)) prefetch_slot_map(p.w, p.k, blockDim.x);
  Multiplier<Tile> multiplier(p, warp);
  Ring<Tile> ring(p, warp);
  ring.fill();

  typename Tile::Sums sums = {};
  bias.start<typename Tile::Element>(sums);
  if (p.residual.data != nullptr && warp.team == 0) {
    add_residual<typename Tile::Element>(sums, p.residual, {warp.first_row(), warp.tokens.begin},
                                         {p.n, p.m}, warp.lane);
  }
#pragma unroll 1
  for (int round = 0; round < p.plan.split.rounds; ++round) {
    multiplier.run_round(ring, sums);
    send_sums<Tile>(p, warp, round, sums);
  }
  add_and_store<Tile>(p, warp);
}

// Instantiates the kernel for every tile and run length.
template <class Element, size_t kIndex = 0>
const void* find_kernel(const PortableWarpTile& tile, int run_length) {
  if constexpr (kIndex == kPortableWarpTiles.size() * kRunLengths.size()) {
    return nullptr;
  } else {
    constexpr PortableWarpTile kTile = kPortableWarpTiles[kIndex / kRunLengths.size()];
    constexpr int kRunLength = kRunLengths[kIndex % kRunLengths.size()];
    if constexpr (kTile.serves(kRunLength)) {
      if (tile == kTile && run_length == kRunLength) {
        return reinterpret_cast<const void*>(&w4a16_portable<Tile<Element, kTile, kRunLength>>);
      }
    }
    return find_kernel<Element, kIndex + 1>(tile, run_length);
  }
}

}  // namespace onchip::cuda::linear_portable
