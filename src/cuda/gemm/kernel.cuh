// y[m, n] = x[m, k] * dequantize(w[n, k])^T + bias, for many tokens.
//
// The tensor cores set the time. y is cut into patches of up to 128 tokens and 256 rows of w:
//
//                 |  warpgroup 0: 64 or 128 rows  |  warpgroup 1  | ...
//   128 tokens    |  weights unpacked in registers, times one copy of x in shared memory
//
// Each SM keeps one block, which takes patch after patch while its producers run ahead. Where
// patches are too few for that, each gets a cluster whose blocks split k.
#pragma once

#include "cuda/gemm/load.cuh"
#include "cuda/gemm/store.cuh"
#include "cuda/layout/runs.h"

namespace onchip::cuda {

template <class Element, GemmTile kTile, int kRunLength>
__device__ void consume(const GemmBlock& block) {
  const GemmParams& p = block.p;
  GemmMultiplier<Element, kTile, kRunLength> multiplier(block);
  ptx::wait_for_preceding_kernel();
  block.for_each_patch([&](Patch patch) {
    const int first_row = (patch.first_tile + block.warp * kTile.row_tiles) * kTileRows;
    GemmSums<kTile> sums = {};
    Bias(p.bias, block.rank == 0, first_row, p.n, block.lane).start<Element>(sums);
    multiplier.run(sums);

    const PatchWriter<Element, kTile> writer(block, patch);
    if (!block.splits_k()) return writer.store(sums);
    writer.send(sums);
    writer.add_and_store();
  });
}

template <class Element, size_t kIndex, int kRunLength, int kGroups = kGemmTiles[kIndex].max_groups>
__global__ void __launch_bounds__((kGroups + 1) * kGroupThreads, 1)
    w4a16_gemm(const __grid_constant__ GemmParams p) {
  constexpr GemmTile kTile = kGemmTiles[kIndex];
  const GemmBlock block(p);
  block.init_barriers();
  if (block.group() == p.plan.groups) {
    ptx::give_up_registers<kGroups>();
    produce<kTile>(block);
  } else {
    ptx::take_registers<kGroups>();
    consume<Element, kTile, kRunLength>(block);
  }
}

template <class Element, size_t kIndex = 0>
const void* find_gemm_kernel(const GemmTile& tile, int run_length) {
  if constexpr (kIndex == kGemmTiles.size() * kRunLengths.size()) {
    return nullptr;
  } else {
    constexpr size_t kTileIndex = kIndex / kRunLengths.size();
    constexpr int kRunLength = kRunLengths[kIndex % kRunLengths.size()];
    if (tile != kGemmTiles[kTileIndex] || run_length != kRunLength) {
      return find_gemm_kernel<Element, kIndex + 1>(tile, run_length);
    }
    return reinterpret_cast<const void*>(&w4a16_gemm<Element, kTileIndex, kRunLength>);
  }
}

}  // namespace onchip::cuda
