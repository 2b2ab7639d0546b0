// How probabilities and key scores are spread over a device that has neither clusters nor wgmma.
//
// A block keeps one side of the product and streams the other. For Pass::kProbs and kStats it keeps
// `teams` items; for kFold it keeps a tile of keys.
#pragma once

#include "cuda/plan/probs_plan.h"

namespace onchip::cuda {

inline constexpr int kPortableTileKeys = kSpanKeys;
inline constexpr int kMaxRingStages = 3;

// Their messages, of 16 bytes and aligned, fit in a row of one tile of the result.
inline constexpr int kMaxRelayRanks = 2 * kPortableTileKeys / kVectorBytes - 1;

struct PortableKernel {
  bool folds = false;
  bool general = false;  // applies a mask, a softcap or a scale that is not positive
  int warp_tiles = 1;    // of 16 queries
  int registers = 168;   // enough for every target

  bool operator==(const PortableKernel&) const = default;
};

inline constexpr std::array kPortableKernels = {
    PortableKernel{},
    PortableKernel{.warp_tiles = 2, .registers = 255},
    PortableKernel{.general = true},
    PortableKernel{.folds = true},
    PortableKernel{.folds = true, .warp_tiles = 2, .registers = 255},
    PortableKernel{.folds = true, .general = true}};

struct PortableProbsShape : ProbsShape {
  bool contiguous = true;  // a row of the result, which can then hold messages

  auto operator<=>(const PortableProbsShape&) const = default;
};

struct PortableProbsPlan {
  Pass pass = Pass::kProbs;
  PortableKernel kernel{};
  ScoreSchedule schedule;  // a cluster is the blocks that share their queries
  int num_stages = 2;

  // Shared memory: the ring, what the block keeps, and each warp's span or totals.
  int kept_offset = 0;
  int results_offset = 0;
  int result_bytes = 0;
  int shared_bytes = 0;

  [[nodiscard]] constexpr int num_warps() const {
    return schedule.teams * kGroupWarps / kernel.warp_tiles;
  }
  [[nodiscard]] constexpr int block_queries() const { return schedule.teams * kTileQueries; }
  [[nodiscard]] constexpr int num_blocks() const {
    return schedule.num_clusters * schedule.num_ranks;
  }
  [[nodiscard]] constexpr bool relays() const {
    return pass != Pass::kFold && schedule.num_ranks > 1;
  }
};

// The queries that see some of the keys.
constexpr Interval<int> queries_seeing(Interval<int> keys, const Band<int>& band) {
  const auto [begin, end] = band.transposed().any_keys_of(keys).within({0, band.num_queries()});
  return {begin, std::max(begin, end)};
}

std::vector<PortableProbsPlan> candidate_plans(const PortableProbsShape& shape,
                                               const DeviceInfo& device);

double estimate_us(const PortableProbsPlan& plan, const PortableProbsShape& shape,
                   const DeviceInfo& device);

// The plans that in turn give the probabilities, or for any other pass the key scores.
std::vector<PortableProbsPlan> plan_portable_probs(const PortableProbsShape& shape,
                                                   const DeviceInfo& device);

}  // namespace onchip::cuda
