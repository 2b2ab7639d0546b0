// Passes the stats of the ranks' parts of a row from one launch to the next, through the result.
//
// A rank's inbox for a row of probabilities is its own first tile of that row. Key scores need one
// inbox for each query, and have them side by side in the head's row.
#pragma once

#include "core/math.h"
#include "cuda/probs_portable/block.cuh"

namespace onchip::cuda {

inline constexpr int kTileMessages = 2 * kPortableTileKeys / sizeof(SavedStats);

// A message from each rank.
__device__ inline SavedStats* inbox_of(const PortableBlock& block, int query, int rank) {
  const PortableProbsParams& p = block.p;
  const int64_t head = HeadIndex(p, block.item.head).offset(p.out_strides);
  const int64_t offset =
      p.plan.pass == Pass::kProbs
          ? 2 * (head + query * p.out_strides.row)
          : 4 * head + int64_t{query} * p.plan.schedule.num_ranks * int64_t{sizeof(SavedStats)};
  char* start = static_cast<char*>(p.out) + offset;
  return reinterpret_cast<SavedStats*>(start +
                                       -reinterpret_cast<uintptr_t>(start) % alignof(SavedStats)) +
         rank * kTileMessages;
}

template <bool kBiased>
__device__ void send_stats(const PortableBlock& block, const TilePlace& place,
                           const RowStats<kBiased> (&rows)[kThreadRows]) {
  const PortableProbsParams& p = block.p;
  const int num_inboxes = p.plan.pass == Pass::kProbs ? p.plan.schedule.num_ranks : 1;
  for (int r = 0; r < kThreadRows; ++r) {
    if (place.query(r) >= p.rule.band.num_queries()) break;
    SavedStats* first = inbox_of(block, place.query(r), 0) + block.rank;
#pragma unroll 1
    for (int rank = TilePlace::quad().member; rank < num_inboxes; rank += kQuadLanes) {
      first[rank * kTileMessages] = {rows[r].peak, rows[r].sum, rows[r].bias};
    }
  }
}

template <bool kBiased>
__device__ void receive_stats(const PortableBlock& block, const TilePlace& place,
                              RowStats<kBiased> (&rows)[kThreadRows]) {
  constexpr int kLaneRanks = ceil_div(kMaxRelayRanks, kQuadLanes);
  const PortableProbsParams& p = block.p;
  RowStats<kBiased> parts[kLaneRanks * kThreadRows];
#pragma unroll
  for (int r = 0; r < kThreadRows; ++r) {
    const int query = place.query(r);
    const SavedStats* inbox = inbox_of(block, query, block.rank);
#pragma unroll
    for (int i = 0; i < kLaneRanks; ++i) {
      const int rank = TilePlace::quad().member + i * kQuadLanes;
      if (query >= p.rule.band.num_queries() || rank >= p.plan.schedule.num_ranks) continue;
      const SavedStats part = inbox[rank];
      parts[i * kThreadRows + r] = {part.peak, part.sum, kBiased ? part.bias : 0};
    }
  }
  RowStats<kBiased>::merge_across(parts, rows, TilePlace::quad(), p.rule.rate);
}

}  // namespace onchip::cuda
