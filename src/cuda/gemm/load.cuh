// The producers: one thread keeps the ring full of weights, and another of x.
#pragma once

#include "cuda/gemm/block.cuh"
#include "cuda/ptx/cache.cuh"

namespace onchip::cuda {

// Calls copy(patch, unit, stage's address, its barrier) as each stage falls free.
template <class Copy>
__device__ void feed_ring(const GemmBlock& block, Copy copy) {
  Cursor next{.parity = 1};  // a new barrier counts as having passed that phase
  for_each_patch(block.p, [&](Patch patch) {
#pragma unroll 1
    for (int unit = 0; unit < block.units.size; ++unit, next.advance(block.p.plan.num_stages)) {
      block.stage_free(next.stage).wait(next.parity);
      copy(patch, block.units.begin + unit, block.stage_at(next.stage),
           block.stage_full(next.stage));
    }
  });
}

// Rows past the last tile keep what the stage held before; their sums are dropped.
template <GemmTile kTile>
__device__ void load_weights(const GemmBlock& block) {
  const GemmParams& p = block.p;
  const uint64_t policy = ptx::l2_policy(/*read_once=*/p.rows.count == 1);
  if (!p.w.settled) ptx::wait_for_preceding_kernel();
  int num_issued = 0;
  feed_ring(block, [&](Patch patch, int unit, uint32_t stage, Barrier full) {
    // Asking for the whole ring at once would delay its first stage.
    if (num_issued < p.plan.num_stages && ++num_issued > p.plan.fill_depth) {
      block.stage_full(num_issued - 1 - p.plan.fill_depth).wait(0);
    }
    const int num_bytes =
        min(patch.num_strips * kGroupWarps, p.plan.num_tiles - patch.first_tile) * p.w.record_bytes;
    const int64_t record = int64_t{unit} * p.plan.num_tiles + patch.first_tile;
    full.arrive_expecting(num_bytes);
    ptx::bulk_copy(stage + kTile.x_bytes(), p.w.records + record * p.w.record_bytes, num_bytes,
                   full.address, policy);
  });
}

// As swizzled [chunk][token][64 inputs]. What lies past x's ends arrives as zeros. Tokens past the
// patch's keep what the stage held before; their sums are dropped.
template <GemmTile kTile>
__device__ void load_x(const GemmBlock& block) {
  ptx::prefetch_tensor_map(&block.p.x);
  ptx::wait_for_preceding_kernel();
  ptx::release_next_kernel();
  feed_ring(block, [&](Patch patch, int unit, uint32_t stage, Barrier full) {
    full.arrive_expecting(block.p.rows.tokens * kUnitRowBytes);
    for (int chunk = 0; chunk < kUnitChunks; ++chunk) {
      isa::cp_async_bulk_tensor(
          isa::space_cluster, isa::space_global,
          ptx::shared_pointer<char>(stage + chunk * kTile.tokens() * kChunkBytes), &block.p.x,
          {unit * kUnitSlots + chunk * kChunkInputs, patch.first_token}, full.word());
    }
  });
}

template <GemmTile kTile>
__device__ void produce(const GemmBlock& block) {
  if (block.warp % kGroupWarps == 0 && ptx::elect_one()) load_weights<kTile>(block);
  if (block.warp % kGroupWarps == 1 && ptx::elect_one()) load_x<kTile>(block);
  __syncwarp();
  if (block.splits_k()) block.await_inboxes();
}

}  // namespace onchip::cuda
