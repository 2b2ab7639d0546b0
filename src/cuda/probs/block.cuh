// One block's place in the schedule, and its shared memory.
#pragma once

#include "cuda/device/barrier.cuh"
#include "cuda/probs/head.cuh"
#include "cuda/probs/params.h"
#include "cuda/ptx/control.cuh"

namespace onchip::cuda {

inline constexpr int kTeamThreads = kGroupThreads;

struct ProbsBlock {
  const ProbsParams& p;
  uint32_t shared;
  int warp;
  int cluster;
  int rank;

  // Late queries see the most keys, so their clusters start first.
  __device__ explicit ProbsBlock(const ProbsParams& p)
      : p(p),
        shared(ptx::shared_base()),
        warp(ptx::uniform(threadIdx.x / kWarpSize)),
        cluster(p.plan.schedule.by_ranks.divide(gridDim.x - 1 - blockIdx.x)),
        rank(blockIdx.x -
             (p.plan.schedule.num_clusters - 1 - cluster) * p.plan.schedule.num_ranks) {}

  __device__ int team() const { return warp / unsigned{kGroupWarps}; }
  __device__ int num_consumer_threads() const { return p.plan.schedule.teams * kTeamThreads; }

  __device__ ScoreRounds rounds(bool streams) const { return {p.plan.schedule, streams, cluster}; }
  __device__ int first_key(int step) const { return p.plan.schedule.first_key(rank, step); }

  __device__ Interval<int> steps_of(const ScoreRounds& rounds) const {
    return p.plan.schedule.steps_of(rounds.items(), p.rule.band, rank);
  }

  __device__ Interval<int> keys_of(int step) const {
    return {first_key(step), first_key(step) + p.plan.schedule.tile_keys};
  }

  // The warp's first, within a tile.
  __device__ int first_query() const { return warp % unsigned{kGroupWarps} * kWarpQueries; }

  __device__ Barrier keys_ready(int stage) const { return barrier(stage); }
  __device__ Barrier queries_ready(int team) const { return barrier(kMaxKeyStages + team); }
  __device__ Barrier keys_free(int stage) const { return barrier(kNumReady + stage); }
  __device__ Barrier queries_free(int team) const {
    return barrier(kNumReady + kMaxKeyStages + team);
  }
  __device__ Barrier inbox_full(int side) const { return barrier(2 * kNumReady + 2 * warp + side); }

  __device__ uint32_t keys(int stage) const {
    return shared + kSwizzleBytes + stage * p.plan.stage_bytes;
  }
  __device__ uint32_t queries(int team) const {
    return shared + p.plan.queries_offset + team * p.plan.query_bytes;
  }
  __device__ uint32_t span(int of_warp, int index) const {
    return shared + p.plan.spans_offset + (of_warp * p.plan.num_spans + index) * kSpanBytes;
  }
  __device__ uint32_t totals(int of_warp) const { return span(of_warp, 0); }
  __device__ uint32_t inbox(int side) const {
    return shared + p.plan.inboxes_offset + (2 * warp + side) * p.plan.inbox_bytes;
  }

  // For all consumers, with parities that alternate. Racecheck misjudges a named barrier between
  // teams that have taken different numbers of turns.
  __device__ void meet(uint32_t parity) const {
    meeting().arrive();
    meeting().wait(parity);
  }

  // Ends once every barrier of the cluster can be used.
  template <bool kMeets>
  __device__ void init_barriers() const {
    const int loader = warp - p.plan.schedule.teams * kGroupWarps;
    if (ptx::elect_one()) {
      if (loader < 0) {
        inbox_full(0).init(1);
        inbox_full(1).init(1);
      } else {
        keys_ready(loader).init(p.plan.kernel.transposes() ? 1 + kWarpSize : 1);
        keys_free(loader).init(num_consumer_threads());
        queries_ready(loader).init(1);
        queries_free(loader).init(kTeamThreads);
        if (kMeets && loader == 0) meeting().init(num_consumer_threads());
      }
    }
    publish_barriers();
    __syncthreads();
    if (p.plan.cluster_size == 1) return;
    isa::barrier_cluster_arrive(isa::sem_relaxed);
    isa::barrier_cluster_wait();
  }

 private:
  static_assert(kMaxKeyStages <= kGroupWarps && kMaxTeams <= kGroupWarps);
  static constexpr int kNumReady = kMaxKeyStages + kGroupWarps;

  __device__ Barrier barrier(int index) const { return {shared + 8 * index}; }
  __device__ Barrier meeting() const { return barrier(2 * (kNumReady + kMaxTeams * kGroupWarps)); }
};

}  // namespace onchip::cuda
