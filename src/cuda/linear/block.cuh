// One block's share of the product, and the barriers that its stages share.
#pragma once

#include "cuda/device/barrier.cuh"
#include "cuda/linear/params.h"
#include "cuda/ptx/control.cuh"

namespace onchip::cuda {

struct Block {
  uint32_t shared;
  int warp;
  int lane;
  int rank;  // in the cluster
  int first_tile;
  Range owned_tiles;
  Range units;
  Range tokens;

  __device__ explicit Block(const LinearParams& p)
      : shared(ptx::shared_base()),
        warp(ptx::uniform(threadIdx.x / kWarpSize)),
        lane(threadIdx.x % kWarpSize),
        rank(isa::get_sreg_cluster_ctarank()),
        first_tile(p.plan.first_loaded_tile(isa::get_sreg_clusterid_x())),
        owned_tiles(p.plan.owned_tiles(isa::get_sreg_clusterid_x())),
        units(p.plan.units_of(rank)) {
    tokens.begin = blockIdx.y * p.plan.tokens;
    tokens.size = min(p.plan.tokens, p.m - tokens.begin);
  }

  __device__ Barrier weights_ready(int stage) const { return {shared + 8 * stage}; }
  __device__ Barrier x_ready(int stage) const { return {shared + 8 * (kMaxStages + stage)}; }
  __device__ Barrier stage_free(int stage) const { return {shared + 8 * (2 * kMaxStages + stage)}; }
  __device__ Barrier inbox_full() const { return {shared + 8 * 3 * kMaxStages}; }
  __device__ Barrier clock_started() const { return {inbox_full().address + 8}; }
  __device__ Barrier norm_ready() const { return {inbox_full().address + 16}; }
  __device__ Barrier squares_full() const { return {inbox_full().address + 24}; }
  __device__ Barrier factors_ready() const { return {inbox_full().address + 32}; }
  __device__ uint32_t* start_time() const {
    return ptx::shared_pointer<uint32_t>(inbox_full().address + 40);
  }
  __device__ float* factors() const {
    return ptx::shared_pointer<float>(inbox_full().address + 48);
  }
  __device__ uint32_t x() const { return shared + kHeaderBytes; }
};

// A consumer warp's place in its block.
struct Consumer {
  int team;        // it takes the block's units team, team + teams, ...
  int first_tile;  // among the block's

  __device__ Consumer(const LinearParams& p, const Block& block)
      : team(p.by_team_warps.divide(block.warp)),
        first_tile((block.warp - team * p.plan.team_warps) * p.plan.row_tiles) {}
};

__device__ inline int num_consumer_threads(const LinearParams& p) {
  return p.plan.num_consumers * kWarpSize;
}

// The row that a lane points ldmatrix at, for inputs 32 i to 32 i + 31 of a streamed unit.
__device__ inline uint32_t streamed_x_row(const LinearPlan& plan, const Block& block, uint32_t unit,
                                          int i) {
  const uint32_t address = unit + i / 2 * (plan.x_unit_bytes / kUnitChunks) +
                           min(block.lane % 8, block.tokens.size - 1) * kChunkBytes + i % 2 * 64 +
                           block.lane / 8 * kVectorBytes;
  return address ^ (address >> 3 & 0x70);  // the copy engine's 128-byte swizzle
}

__device__ inline void meet_cluster() {
  isa::barrier_cluster_arrive(isa::sem_relaxed);
  isa::barrier_cluster_wait();
}

// Whether blocks write to each other before the loop's end, and so must first meet.
__device__ inline bool cluster_meets_early(const LinearPlan& plan) {
  return plan.cluster_size > 1 &&
         (!plan.inbox_reuses || plan.norms || plan.x_path == XPath::kColumns);
}

}  // namespace onchip::cuda
