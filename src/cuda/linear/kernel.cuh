// y[m, n] = x[m, k] * dequantize(w[n, k])^T + bias, for up to 16 tokens to a block.
//
// Reading w sets the time, so every SM must stream an equal share of it and never pause. Clusters
// split n; the blocks of a cluster split k, and so do the teams of warps within each block:
//
//   k:  |  rank 0: team 0, 1, 0, 1 ...  |  rank 1: team 0, 1, 0, 1 ...  |  ->  fp32 parts  ->  y
//
// A block takes half an SM. The other half belongs to the next kernel, which fills its ring while
// this one ends; that hides the gap between two launches.
#pragma once

#include "cuda/linear/handover.cuh"
#include "cuda/linear/multiply.cuh"
#include "cuda/linear/reduce.cuh"
#include "cuda/linear/ring.cuh"
#include "cuda/linear/scatter.cuh"
#include "cuda/linear/tile.cuh"

namespace onchip::cuda {

template <class Tile>
__device__ void init_barriers(const LinearParams& p, const Block& block) {
  if (ptx::elect_one()) {
    if (block.warp == p.plan.num_consumers) {
      init_inbox(p, block);
      block.clock_started().init(1);
    } else if (Tile::kNorms && block.warp > p.plan.num_consumers) {
      init_norm(p, block);
    } else {
      init_ring<Tile::kStreamsX>(p, block);
    }
  }
  publish_barriers();
  __syncthreads();
}

// The producer warp's whole job. A cluster barrier counts every warp, so this one passes each that
// the consumers use, and before it waits for them: compute-sanitizer holds every warp at a barrier
// until all have begun to wait there.
template <bool kStreamsX>
__device__ void produce(const LinearParams& p, const Block& block) {
  const LinearPlan& plan = p.plan;
  const bool meets = cluster_meets_early(plan);
  if (meets) isa::barrier_cluster_arrive(isa::sem_relaxed);
  if (meets && plan.x_path == XPath::kColumns) {
    isa::barrier_cluster_wait();
    isa::barrier_cluster_arrive(isa::sem_relaxed);
  }
  uint32_t twin = 0;
  if (ptx::elect_one()) {
    twin = Handover::mark_sm(plan);
    Producer(p, block, 0).fill();
  }
  __syncwarp();
  if (meets) isa::barrier_cluster_wait();
  if (ptx::elect_one()) {  // the same lane
    Producer producer(p, block, min(plan.num_stages * plan.teams, block.units.size));
    ptx::wait_for_preceding_kernel();
    const Handover handover(plan, block, twin);
    producer.refill<kStreamsX>([&] { handover.release_if_due(); });
    handover.hold();
  }
  __syncwarp();
  if (plan.cluster_size > 1 && plan.inbox_reuses) meet_cluster();
}

// The measurer's whole job. It passes the same cluster barriers.
template <class Tile>
__device__ void measure(const LinearParams& p, const Block& block) {
  Measurer<Tile> measurer(p, block);
  if (p.plan.cluster_size > 1) meet_cluster();
  measurer.fetch_weights();
  measurer.add_squares();
  measurer.publish_factors();
  if (p.plan.cluster_size > 1 && p.plan.inbox_reuses) meet_cluster();
}

// Returns once the preceding kernel has ended, with x on its way or in place.
template <class Tile>
__device__ void fetch_x(const LinearParams& p, const Block& block) {
  // The inboxes exist before anyone sends to them. An exchange of x meets on its own.
  if (cluster_meets_early(p.plan) && p.plan.x_path != XPath::kColumns) meet_cluster();
  if constexpr (Tile::kStreamsX) {
    start_streaming_x(p, block);
  } else {
    scatter_x<Tile::kTokenTiles>(p, block);
  }
  ptx::wait_for_preceding_kernel();
  Handover::start_clock(p.plan, block);
}

template <class Tile>
__global__ void __launch_bounds__(Tile::kMaxThreads, 2)
    w4a16_split_k(const __grid_constant__ LinearParams p) {
  const Block block(p);
  if (p.plan.release == Release::kAtStart) ptx::release_next_kernel();
  if (!p.w.settled) ptx::wait_for_preceding_kernel();
  init_barriers<Tile>(p, block);
  if (block.warp == p.plan.num_consumers) return produce<Tile::kStreamsX>(p, block);
  if constexpr (Tile::kNorms) {
    if (block.warp > p.plan.num_consumers) return measure<Tile>(p, block);
  }

  const Consumer consumer(p, block);
  const bool starts = block.rank == 0 && block.warp < p.plan.team_warps;  // the first part of k
  const int first_row = (block.first_tile + consumer.first_tile) * kTileRows;
  const Bias bias(p.bias, starts, first_row, p.n, block.lane);
  const Multiplier<Tile> multiplier(p, block, consumer);
  Reducer<Tile> reducer(p, block, consumer);
  fetch_x<Tile>(p, block);

  typename Tile::Sums sums = {};
  if constexpr (!Tile::kNorms) {
    bias.start<typename Tile::Element>(sums);
    if (starts && p.residual.data != nullptr) {
      add_residual<typename Tile::Element>(sums, p.residual, {first_row, block.tokens.begin},
                                           {p.n, p.m}, block.lane);
    }
  }
  multiplier.run(sums);
  if constexpr (Tile::kNorms && Tile::kRowTiles > 1) {
    // Worked out again, since the loop has no registers to keep it in.
    const Block again(p);
    Reducer<Tile>(p, again, Consumer(p, again)).finish(sums);
  } else {
    reducer.finish(sums);
  }
}

}  // namespace onchip::cuda
