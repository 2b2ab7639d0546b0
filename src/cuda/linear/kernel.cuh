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

template <bool kStreamsX>
__device__ void init_barriers(const LinearParams& p, const Block& block) {
  if (ptx::elect_one()) {
    if (block.warp == p.plan.num_consumers) {
      init_inbox(p, block);
      block.clock_started().init(1);
    } else {
      init_ring<kStreamsX>(p, block);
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
  if (plan.cluster_size > 1 && plan.inbox_reuses) {
    isa::barrier_cluster_arrive(isa::sem_relaxed);
    isa::barrier_cluster_wait();
  }
}

// Returns once the preceding kernel has ended, with x on its way or in place.
template <class Tile>
__device__ void fetch_x(const LinearParams& p, const Block& block) {
  // The inboxes exist before anyone sends to them. An exchange of x meets on its own.
  if (cluster_meets_early(p.plan) && p.plan.x_path != XPath::kColumns) {
    isa::barrier_cluster_arrive(isa::sem_relaxed);
    isa::barrier_cluster_wait();
  }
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
  init_barriers<Tile::kStreamsX>(p, block);
  if (block.warp == p.plan.num_consumers) return produce<Tile::kStreamsX>(p, block);

  const Consumer consumer(p, block);
  const Bias bias(p.bias, block.rank == 0 && block.warp < p.plan.team_warps,
                  (block.first_tile + consumer.first_tile) * kTileRows, p.n, block.lane);
  const Multiplier<Tile> multiplier(p, block, consumer);
  Reducer<Tile> reducer(p, block, consumer);
  fetch_x<Tile>(p, block);

  typename Tile::Sums sums = {};
  bias.start<typename Tile::Element>(sums);
  multiplier.run(sums);
  reducer.send(sums);
  reducer.add_and_store();
}

}  // namespace onchip::cuda
