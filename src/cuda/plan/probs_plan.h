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
inline constexpr int kMaxTeams = 3;
inline constexpr int kMaxKeyStages = 4;

// What a warp stores at once.
inline constexpr int kSpanKeys = 128;
inline constexpr int kSpanBytes = 2 * kWarpQueries * kSpanKeys;

// A general tile is narrow, to leave registers for the mask.
inline constexpr std::array kScoreTileKinds = {
    ScoreTileKind{256, false}, ScoreTileKind{128, false}, ScoreTileKind{128, true}};

// What one launch does. Key scores take one if the cluster holds the keys, else the last two.
enum class Pass : int32_t { kProbs, kStatsAndFold, kStats, kFold };

struct ProbsShape {
  Pass pass = Pass::kProbs;
  int num_heads = 0;    // through the batch
  int group_heads = 1;  // that share a key head
  int num_queries = 0;
  int num_keys = 0;
  int head_dim = 0;
  bool general = false;
  bool causal = false;

  auto operator<=>(const ProbsShape&) const = default;
};

struct ProbsPlan {
  Pass pass = Pass::kProbs;
  ScoreTileKind tile{};
  ScoreSchedule schedule;
  int cluster_size = 1;  // the ranks, unless they share nothing
  int num_stages = 1;
  int num_spans = 1;  // of each warp, on their way to memory
  bool takes_turns = false;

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
