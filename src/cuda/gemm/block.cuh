// One block's share of the product, and the barriers that its warps share.
#pragma once

#include "cuda/device/barrier.cuh"
#include "cuda/gemm/params.h"
#include "cuda/ptx/control.cuh"

namespace onchip::cuda {

struct GemmBlock {
  const GemmParams& p;
  uint32_t shared;
  int warp;
  int lane;
  int rank;  // in the cluster
  Range units;

  __device__ explicit GemmBlock(const GemmParams& params)
      : p(params),
        shared(ptx::uniform(ptx::shared_base())),
        warp(ptx::uniform(threadIdx.x / kWarpSize)),
        lane(threadIdx.x % kWarpSize),
        rank(isa::get_sreg_cluster_ctarank()),
        units(p.plan.units_of(rank)) {}

  __device__ int group() const { return warp / unsigned{kGroupWarps}; }
  __device__ int num_consumer_threads() const { return p.plan.groups * kGroupThreads; }

  // Of a consumer's row tile r, within the patch.
  __device__ int strip(int r) const { return group() + r * p.plan.groups; }
  __device__ int tile(int r) const { return warp + r * p.plan.groups * kGroupWarps; }

  __device__ bool shares_third(int num_strips) const {
    return p.plan.shares_third && num_strips == 3;
  }
  __device__ bool splits_k() const { return p.plan.cluster_size > 1; }

  __device__ Barrier stage_full(int stage) const { return {shared + 8 * stage}; }
  __device__ Barrier stage_free(int stage) const { return {shared + 8 * (kMaxStages + stage)}; }
  __device__ Barrier inbox_full() const { return {shared + 8 * 2 * kMaxStages}; }
  __device__ uint32_t ring() const { return shared + kHeaderBytes; }
  __device__ uint32_t stage_at(int stage) const { return ring() + stage * p.plan.stage_bytes; }
  __device__ uint32_t past_ring() const { return stage_at(p.plan.num_stages); }

  // A block has a warp for each stage.
  __device__ void init_barriers() const {
    static_assert(kMaxStages <= 2 * kGroupWarps);
    if (warp < kMaxStages && ptx::elect_one()) {
      stage_full(warp).init(2);  // x and the weights
      stage_free(warp).init(num_consumer_threads());
      if (warp == 0) inbox_full().init(num_consumer_threads());
    }
    publish_barriers();
    __syncthreads();
    if (splits_k() && !p.plan.inbox_reuses) isa::barrier_cluster_arrive(isa::sem_relaxed);
  }

  // For every warp of the cluster. An inbox opens at the start or, if it lies over the ring, here.
  __device__ void await_inboxes() const {
    if (p.plan.inbox_reuses) isa::barrier_cluster_arrive(isa::sem_relaxed);
    isa::barrier_cluster_wait();
  }
};

// A cluster that splits k has only one.
template <class Visit>
__device__ void for_each_patch(const GemmParams& p, Visit visit) {
  const uint32_t step = isa::get_sreg_nclusterid_x();
#pragma unroll 1
  for (uint32_t index = isa::get_sreg_clusterid_x(); index < p.num_patches; index += step) {
    visit(p.plan.patch_at(p.rows, index));
  }
}

}  // namespace onchip::cuda
