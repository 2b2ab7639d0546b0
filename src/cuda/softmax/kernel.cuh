// y = softmax(scale * x + mask), row by row.
//
// Memory sets the time, so a row is read once, held in the registers of a few lanes, a block or a
// cluster, and written once. A wider row streams through in chunks: the last stays in registers,
// and the others are read again, newest first, while the L2 cache may still have them.
#pragma once

#include "cuda/device/stats_inbox.cuh"
#include "cuda/ptx/control.cuh"
#include "cuda/softmax/row_share.cuh"

namespace onchip::cuda {

// The threads that share a row.
template <bool kMasked>
class RowTeam {
 public:
  __device__ explicit RowTeam(const SoftmaxParams& p)
      : p_(p),
        lanes_(p.plan.lanes, p.plan.lane_step, threadIdx.x % kWarpSize),
        full_{ptx::shared_base()},
        inbox_(full_.address + kVectorBytes, lanes_, p.plan.num_parts()) {
    if (p.plan.cluster_size == 1) return;
    if (threadIdx.x == 0) {
      full_.init(1);
      full_.arrive_expecting(inbox_.num_bytes());
      publish_barriers();
    }
    __syncwarp();
    isa::barrier_cluster_arrive(isa::sem_relaxed);
  }

  __device__ int64_t row() const {
    const int warp_rows = p_.plan.row_warps > 1 ? 0 : warp() * lanes_.num_rows();
    return int64_t{isa::get_sreg_clusterid_x()} * p_.cluster_rows + warp_rows + lanes_.row;
  }

  __device__ int member() const { return part() * lanes_.size + lanes_.member; }

  __device__ RowStats<kMasked> merge(RowStats<kMasked> own) const {
    RowStats<kMasked> stats[] = {own};
    RowStats<kMasked>::merge_across(stats, lanes_, p_.rule.rate);
    if (p_.plan.num_parts() == 1) return stats[0];
    if (p_.plan.cluster_size == 1) {
      inbox_.post(stats, part());
      __syncthreads();  // the inbox is full
    } else {
      isa::barrier_cluster_wait();  // every inbox is open
      inbox_.broadcast(stats, part(), full_, p_.plan.cluster_size);
      full_.wait(0);
    }
    inbox_.merge_into(stats, p_.rule.rate);
    return stats[0];
  }

 private:
  __device__ static int warp() { return threadIdx.x / kWarpSize; }

  __device__ int part() const {
    const int row_warps = p_.plan.row_warps;
    return isa::get_sreg_cluster_ctarank() * row_warps + (row_warps > 1 ? warp() : 0);
  }

  const SoftmaxParams& p_;
  const RowLanes lanes_;
  const Barrier full_;
  const StatsInbox<kMasked, 1, 1> inbox_;
};

template <class Element, size_t kIndex, int kRegisters = kRowTiles[kIndex].registers>
__global__ void __maxnreg__(kRegisters)
    softmax_rows(const __grid_constant__ SoftmaxParams p) {
  constexpr RowTile kTile = kRowTiles[kIndex];
  const RowTeam<kTile.masked> team(p);
  RowShare<Element, kTile> share(p, team.row(), team.member());
  ptx::wait_for_preceding_kernel();
  ptx::release_next_kernel();

  const float rate = p.rule.rate;
  int chunk = 0;
  RowStats<kTile.masked> held;
  RowStats<kTile.masked> own;
  if constexpr (kTile.streams) {
#pragma unroll 1
    for (chunk = -1; chunk + 1 < p.plan.num_chunks;) {
      held = share.exponentiate(++chunk);
      own.merge(held, rate);
    }
  } else {
    own = held = share.exponentiate(0);
  }
  const RowStats<kTile.masked> whole = team.merge(own);
#pragma unroll 1
  for (;; held = share.exponentiate(--chunk)) {
    share.store(chunk, held.factor_in(whole, rate) * whole.reciprocal());
    if (chunk == 0) break;
  }
}

}  // namespace onchip::cuda
