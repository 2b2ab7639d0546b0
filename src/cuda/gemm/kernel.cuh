// y[m, n] = x[m, k] * dequantize(w[n, k])^T + bias, for many tokens.
//
// The tensor cores set the time. y is cut into patches of up to 128 tokens and a few strips of w:
//
//                 |  warpgroup 0: 64 rows  |  warpgroup 1  |  warpgroup 0  | ...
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
__device__ void consume(const GemmParams& p) {
  Cursor next;
  for_each_patch(p, [&](Patch patch) {
    const GemmBlock block(p);
    GemmMultiplier<Element, kTile, kRunLength> multiplier(block, next);
    const Bias bias(p.bias, block.rank == 0, (patch.first_tile + block.tile(0)) * kTileRows, p.n,
                    block.lane, p.plan.groups * kStripRows);
    ptx::wait_for_preceding_kernel();
    GemmSums<kTile> sums = {};
    bias.start<Element>(sums);
    if (p.residual.data != nullptr && block.rank == 0) {
      add_residual<Element>(sums, p.residual,
                            {(patch.first_tile + block.tile(0)) * kTileRows, patch.first_token},
                            {p.n, p.m}, block.lane, p.plan.groups * kStripRows);
    }
    multiplier.run(sums, patch.num_strips);

    // Worked out again, since the largest tile has no registers to keep it in.
    const GemmBlock again(p);
    const PatchWriter<Element, kTile> writer(again, patch);
    if constexpr (kTile.row_tiles == 2) {
      if (again.shares_third(patch.num_strips)) writer.join_halves(sums);
    }
    if (p.plan.stages_y) return writer.stage(sums);
    if (!again.splits_k()) return writer.store(sums);
    writer.send(sums);
    writer.add_and_store();
  });
  // Shared memory must outlive the copies that read it.
  isa::cp_async_bulk_wait_group_read(isa::n32_t<0>{});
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
    consume<Element, kTile, kRunLength>(p);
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
