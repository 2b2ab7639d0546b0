// The threads that share a row, and how they agree on its stats.
#pragma once

#include "cuda/device/stats_inbox.cuh"
#include "cuda/softmax/params.h"

namespace onchip::cuda {

template <RowTile kTile, bool kClusters>
class RowTeam {
 public:
  using Stats = RowStats<kTile.masked>;

  __device__ explicit RowTeam(const SoftmaxParams& p)
      : p_(p),
        lanes_(p.plan.lanes, p.plan.lane_step, threadIdx.x % kWarpSize),
        full_{ptx::shared_base()},
        inbox_(full_.address + kVectorBytes, lanes_, p.plan.num_parts()) {
    if constexpr (kClusters) {
      if (p.plan.cluster_size != 1) open_inbox();
    }
  }

  __device__ int64_t row() const {
    const int warp_rows = p_.plan.row_warps > 1 ? 0 : warp() * lanes_.num_rows();
    return int64_t{cluster()} * p_.cluster_rows + warp_rows + lanes_.row;
  }

  // Of the row, that this block takes.
  __device__ Interval<int> slices() const {
    if (p_.relay == Relay::kNone) return {0, p_.plan.num_slices};
    const int own = blockIdx.x % p_.plan.num_slices;
    return {own, own + 1};
  }

  __device__ int member(int slice) const {
    return (slice * p_.plan.row_warps + part()) * lanes_.size + lanes_.member;
  }

  // Over the cluster, or else the block.
  __device__ Stats merge(Stats own) const {
    Stats stats[] = {own};
    Stats::merge_across(stats, lanes_, p_.rule.rate);
    if (p_.plan.num_parts() == 1) return stats[0];
    if (!kClusters || p_.plan.cluster_size == 1) {
      inbox_.post(stats, part());
      __syncthreads();  // the inbox is full
    } else if constexpr (kClusters) {
      isa::barrier_cluster_wait();  // every inbox is open
      inbox_.broadcast(stats, part(), full_, p_.plan.cluster_size);
      full_.wait(0);
    }
    inbox_.merge_into(stats, p_.rule.rate);
    return stats[0];
  }

 private:
  __device__ static int warp() { return threadIdx.x / kWarpSize; }

  __device__ uint32_t cluster() const {
    if constexpr (kClusters) return isa::get_sreg_clusterid_x();
    return kTile.relays && p_.relay != Relay::kNone ? blockIdx.x / p_.plan.num_slices : blockIdx.x;
  }

  __device__ int part() const {
    const int row_warps = p_.plan.row_warps;
    uint32_t rank = 0;
    if constexpr (kClusters) rank = isa::get_sreg_cluster_ctarank();
    return rank * row_warps + (row_warps > 1 ? warp() : 0);
  }

  __device__ void open_inbox() const {
    if (threadIdx.x == 0) {
      full_.init(1);
      publish_barriers();
    }
    __syncwarp();  // the compiler may have the whole warp issue the initialization
    if (threadIdx.x == 0) full_.arrive_expecting(inbox_.num_bytes());
    isa::barrier_cluster_arrive(isa::sem_relaxed);
  }

  const SoftmaxParams& p_;
  const RowLanes lanes_;
  const Barrier full_;
  const StatsInbox<kTile.masked, 1, 1> inbox_;
};

}  // namespace onchip::cuda
