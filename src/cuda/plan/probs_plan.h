// How attention's probabilities, or their folds over the queries, are spread over the device.
#pragma once

#include <array>
#include <compare>
#include <optional>
#include <vector>

#include "cuda/layout/hardware.h"
#include "cuda/plan/device_info.h"
#include "cuda/plan/score_rule.h"
#include "cuda/plan/score_schedule.h"

namespace onchip::cuda {

inline constexpr int kMaxTeams = 4;
inline constexpr int kMaxKeyStages = 4;

// What a warp stores at once.
inline constexpr int kSpanKeys = 128;
inline constexpr int kSpanBytes = 2 * kWarpQueries * kSpanKeys;

// Beside each stage of a transposed fold.
inline constexpr int kColumnStatsBytes = 8 * kSpanKeys + kVectorBytes;

// What one launch does. Key scores take one, if the cluster holds the keys, or the last two.
enum class Pass : int32_t { kProbs, kStatsAndFold, kStats, kFold };

constexpr bool folds(Pass pass) { return pass == Pass::kStatsAndFold || pass == Pass::kFold; }

struct ProbsKernel {
  Pass pass = Pass::kProbs;
  int keys = 128;        // of a tile
  bool streams = false;  // the keys, where otherwise each rank keeps its one tile
  bool general = false;  // applies a mask, a softcap or a scale that is not positive
  int max_teams = 3;     // that the registers allow

  bool operator==(const ProbsKernel&) const = default;

  [[nodiscard]] constexpr bool transposes() const { return streams && pass == Pass::kFold; }
  [[nodiscard]] constexpr int num_sweeps() const { return streams && pass == Pass::kProbs ? 2 : 1; }
};

inline constexpr std::array kProbsKernels = {
    ProbsKernel{.pass = Pass::kProbs, .keys = 256},
    ProbsKernel{.pass = Pass::kProbs, .max_teams = 4},
    ProbsKernel{.pass = Pass::kProbs, .general = true},
    ProbsKernel{.pass = Pass::kProbs, .streams = true, .max_teams = 4},
    ProbsKernel{.pass = Pass::kProbs, .streams = true, .general = true},
    ProbsKernel{.pass = Pass::kStatsAndFold},
    ProbsKernel{.pass = Pass::kStatsAndFold, .general = true},
    ProbsKernel{.pass = Pass::kStats, .streams = true, .max_teams = 4},
    ProbsKernel{.pass = Pass::kStats, .streams = true, .general = true},
    ProbsKernel{.pass = Pass::kFold, .streams = true, .max_teams = 4},
    ProbsKernel{.pass = Pass::kFold},
    ProbsKernel{.pass = Pass::kFold, .general = true}};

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

// A transposed fold runs as the stats of the transposed scores would.
ProbsShape as_run_by(const ProbsKernel& kernel, ProbsShape shape);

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

std::vector<ProbsPlan> candidate_plans(const ProbsShape& given, const DeviceInfo& device);

double estimate_us(const ProbsPlan& plan, const ProbsShape& given, const DeviceInfo& device);

// The launches that give the probabilities, or for any other pass the key scores.
std::vector<ProbsPlan> plan_probs(const ProbsShape& shape, const DeviceInfo& device);

}  // namespace onchip::cuda
