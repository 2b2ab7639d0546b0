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
      publish_barriers();
    }
    __syncwarp();  // the compiler may have the whole warp issue the initialization
    if (threadIdx.x == 0) full_.arrive_expecting(inbox_.num_bytes());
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
__global__ void __maxnreg__(kRegisters) softmax_rows(const __grid_constant__ SoftmaxParams p) {
  constexpr RowTile kTile = kRowTiles[kIndex];
  const RowTeam<kTile.masked> team(p);
  RowShare<Element, kTile> share(p, team.row(), team.member());
  ptx::wait_for_preceding_kernel();
  ptx::release_next_kernel();

  using Stats = RowStats<kTile.masked>;
  const float rate = p.rule.rate;
  const auto store = [&](int chunk, const Stats& held, const Stats& whole) {
    share.store(chunk, held.factor_in(whole, rate) * whole.reciprocal());
  };
  if constexpr (kTile.streams) {
    const int last = p.plan.num_chunks - 1;
    RunningStats<kTile.masked> own;
    Stats held;
#pragma unroll 1
    for (int chunk = 0; chunk <= last; ++chunk) {
      held = share.exponentiate(chunk);
      own.add(held, rate);
    }
    const Stats whole = team.merge(own.total());
#pragma unroll 1
    for (int chunk = last; chunk >= 0; --chunk) {
      if (chunk != last) held = share.exponentiate(chunk);
      store(chunk, held, whole);
    }
  } else {
    const Stats held = share.exponentiate(0);
    store(0, held, team.merge(held));
  }
}

}  // namespace onchip::cuda
