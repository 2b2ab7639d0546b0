// A block's shared memory, and its items. Loaders and teams walk those alike.
#pragma once

#include "cuda/attention/sequence.cuh"
#include "cuda/device/barrier.cuh"
#include "cuda/prefill/params.h"
#include "cuda/ptx/control.cuh"

namespace onchip::cuda::prefill {

template <PrefillKernel kKernel>
struct RingCursor {
  static constexpr unsigned kStages = kKernel.num_stages();
  static_assert(std::has_single_bit(kStages));

  unsigned count = 0;

  __device__ int stage() const { return count % kStages; }
  __device__ uint32_t parity() const { return count / kStages % 2; }
};

template <PrefillKernel kKernel>
struct Block {
  static constexpr int kTeams = kKernel.teams;
  static constexpr int kTeamWarps = kTeams * kGroupWarps;

  const uint32_t shared = ptx::uniform(ptx::shared_base());
  const int warp = ptx::uniform(threadIdx.x / kWarpSize);

  __device__ int team() const { return warp / unsigned{kGroupWarps}; }

  // The warp's first, among its team's.
  __device__ int first_query() const { return warp % unsigned{kGroupWarps} * kWarpQueries; }

  __device__ Barrier stage_ready(int stage) const { return barrier(stage); }
  __device__ Barrier stage_free(int stage) const { return barrier(kMaxPrefillStages + stage); }
  __device__ Barrier queries_ready(int of) const { return barrier(2 * kMaxPrefillStages + of); }
  __device__ Barrier queries_free(int of) const { return queries_ready(kTeams + of); }

  __device__ uint32_t queries(int of) const {
    return shared + kSwizzleBytes + of * kKernel.query_bytes();
  }
  __device__ uint32_t staging() const {
    return shared + kKernel.staging_offset() + warp * kStagingBytes;
  }
  __device__ uint32_t stage(int index) const {
    return shared + kKernel.ring_offset() + index * kKernel.stage_bytes();
  }

  __device__ void init_barriers() const {
    if (warp < kMaxPrefillStages && ptx::elect_one()) {
      stage_ready(warp).init(1);
      stage_free(warp).init(kTeamWarps);
      if (warp < kTeams) {
        queries_ready(warp).init(1);
        queries_free(warp).init(kGroupWarps);
      }
    }
    publish_barriers();
    __syncthreads();
  }

 private:
  __device__ Barrier barrier(int index) const { return {shared + 8 * index}; }
};

template <PrefillKernel kKernel>
struct Item : ItemPlace {
  int first_key;
  int end_key;

  // The team's first row.
  __device__ Row rows_of(const AttendTask& task, int team) const {
    const Row unit = unit_of(task, key_head, slot * kKernel.teams + team);
    return {unit.query * kTileQueries, unit.head};
  }
};

// Calls work(item, round). Each item has a tile of keys, even if it sees none.
template <PrefillKernel kKernel, class Work>
__device__ void for_each_item(const PrefillParams& p, Work work) {
#pragma unroll 1
  for (unsigned round = 0;; ++round) {
    const unsigned index = p.plan.item_of(blockIdx.x, round);
    if (index >= p.plan.order.num_items()) return;
    Item<kKernel> item{place_of(p, p.plan.order, index)};
    const int num_queries = item.sequence.band.num_queries();
    const int first = item.rows_of(p, 0).query;
    if (static_cast<unsigned>(first) >= num_queries) continue;
    const int end = min(item.rows_of(p, kKernel.teams - 1).query + kTileQueries, num_queries);
    const Interval<int> keys = item.sequence.band.keys_of(first, end - 1);
    item.first_key = keys.begin & -2;  // a mask is read in pairs
    item.end_key = max(keys.end, item.first_key + 1);
    work(item, round);
  }
}

}  // namespace onchip::cuda::prefill
