// How attention's probabilities, or their folds over the queries, are spread over the device.
#pragma once

#include <array>
#include <compare>
#include <optional>
#include <vector>

#include "cuda/layout/hardware.h"
#include "cuda/plan/device_info.h"
#include "cuda/plan/score_schedule.h"

namespace onchip::cuda {

inline constexpr int kMaxHeadDim = 256;
inline constexpr int kMaxTeams = 4;
inline constexpr int kMaxKeyStages = 4;

// What a warp stores at once.
inline constexpr int kSpanKeys = 128;
inline constexpr int kSpanBytes = 2 * kWarpQueries * kSpanKeys;

// What one launch does. Key scores take one if the cluster holds the keys, else the last two.
enum class Pass : int32_t { kProbs, kStatsAndFold, kStats, kFold };

struct ProbsKernel {
  Pass pass;
  int keys;       // of a tile
  bool streams;   // the keys, where otherwise each rank keeps its one tile
  bool general;   // applies a mask, a softcap or a scale that is not positive
  int max_teams;  // that the registers allow

  bool operator==(const ProbsKernel&) const = default;

  [[nodiscard]] constexpr int num_sweeps() const { return streams && pass == Pass::kProbs ? 2 : 1; }
};

inline constexpr std::array kProbsKernels = {ProbsKernel{Pass::kProbs, 256, false, false, 3},
                                             ProbsKernel{Pass::kProbs, 128, false, false, 4},
                                             ProbsKernel{Pass::kProbs, 128, false, true, 3},
                                             ProbsKernel{Pass::kProbs, 128, true, false, 4},
                                             ProbsKernel{Pass::kProbs, 128, true, true, 3},
                                             ProbsKernel{Pass::kStatsAndFold, 128, false, false, 3},
                                             ProbsKernel{Pass::kStatsAndFold, 128, false, true, 3},
                                             ProbsKernel{Pass::kStats, 256, true, false, 3},
                                             ProbsKernel{Pass::kStats, 128, true, false, 4},
                                             ProbsKernel{Pass::kStats, 128, true, true, 3},
                                             ProbsKernel{Pass::kFold, 256, false, false, 3},
                                             ProbsKernel{Pass::kFold, 128, false, false, 3},
                                             ProbsKernel{Pass::kFold, 128, false, true, 3}};

struct ProbsShape {
  Pass pass = Pass::kProbs;
  int num_heads = 0;    // through the batch
  int group_heads = 1;  // that share a key head
  int num_queries = 0;
  int num_keys = 0;
  int head_dim = 0;
  bool general = false;
  bool causal = false;
  bool aligned = true;  // the copy engine can address the result

  auto operator<=>(const ProbsShape&) const = default;
};

struct ProbsPlan {
  ProbsKernel kernel{};
  ScoreSchedule schedule;
  int cluster_size = 1;  // the ranks, unless they share nothing
  int num_stages = 1;
  int num_spans = 1;  // of each warp, on their way to memory

  // Shared memory: barriers, stages of keys, each team's queries, each warp's spans and inboxes.
  int stage_bytes = 0;
  int query_bytes = 0;
  int queries_offset = 0;
  int spans_offset = 0;
  int inboxes_offset = 0;
  int inbox_bytes = 0;
  int shared_bytes = 0;
};

std::vector<ProbsPlan> candidate_plans(const ProbsShape& shape, const DeviceInfo& device);

double estimate_us(const ProbsPlan& plan, const ProbsShape& shape, const DeviceInfo& device);

// The launches that give the probabilities, or for any other pass the key scores.
std::vector<ProbsPlan> plan_probs(const ProbsShape& shape, const DeviceInfo& device);

}  // namespace onchip::cuda
