#include "cuda/plan/planner.h"

#include <bit>
#include <set>

#include "cuda/plan/cost_model.h"

namespace onchip::cuda {
namespace {

constexpr int kMaxTeams = 11;
constexpr int kMaxRowTokens = 4;

struct Batch {
  XPath x_path;
  int tokens;
};

// In falling order of preference: smaller batches read the weights more often, so they serve only
// when scattered x would not fit otherwise.
std::vector<std::vector<Batch>> batches_for(const LinearShape& shape) {
  const auto at_most = [&](int tokens) {
    return static_cast<int>(std::min<int64_t>(shape.m, tokens));
  };
  if (shape.streamable) return {{{XPath::kStreamed, at_most(kMaxBlockTokens)}}};
  std::vector<Batch> whole = {{XPath::kColumns, at_most(kMaxBlockTokens)}};
  if (shape.m <= kMaxRowTokens) whole.push_back({XPath::kRows, at_most(kMaxRowTokens)});
  return {whole,
          {{XPath::kColumns, at_most(kTileTokens)}},
          {{XPath::kRows, at_most(kMaxRowTokens)}},
          {{XPath::kRows, 1}}};
}

// Whole waves of clusters, with the fewest that can hold n; or, where other tokens fill the device,
// the fewest clusters.
std::set<int> cluster_counts(const LinearShape& shape, const LinearChoice& choice, int wave) {
  const WarpTile tile{ceil_div(choice.tokens, kTileTokens), choice.row_tiles};
  const int most_tiles =
      (tile.max_warps() - (shape.norms ? 2 : 1)) / choice.teams * choice.row_tiles;
  if (most_tiles == 0 || wave == 0) return {};
  const int fewest = ceil_div(shape.num_tiles, most_tiles);
  const int share = static_cast<int>(std::max<int64_t>(wave / ceil_div(shape.m, choice.tokens), 1));
  const int waves = round_up(fewest, share);
  return {waves, waves + share};
}

bool is_allowed(const LinearChoice& choice, const LinearShape& shape, const SplitLimits& limits) {
  const int size = choice.cluster_size;
  const int num_parts = size * choice.teams;
  if (limits.cluster_size != 0 && size != limits.cluster_size) return false;
  // Larger clusters leave many SMs unused; only a forced prime number of parts needs one.
  if (size > kPortableClusterSize)
    return limits.num_parts == size && choice.teams == 1 && (size == 11 || size == 13);
  if (limits.num_parts != 0) return num_parts == limits.num_parts;
  return std::has_single_bit(static_cast<unsigned>(size)) &&
         num_parts <= std::max(shape.num_units, 1);
}

void add_plans(const LinearShape& shape, const DeviceInfo& device, LinearChoice choice,
               std::vector<LinearPlan>& plans) {
  for (choice.row_tiles = 1; choice.row_tiles <= 2; ++choice.row_tiles) {
    for (const int count :
         cluster_counts(shape, choice, device.max_clusters[choice.cluster_size])) {
      choice.num_clusters = count;
      if (const auto plan = complete_plan(choice, shape, device)) plans.push_back(*plan);
    }
  }
}

}  // namespace

int64_t planned_tokens(int64_t m) {
  constexpr int64_t kFillsAnyDevice = 16384;
  return m <= kMaxBlockTokens ? m : std::min(round_up(m, kMaxBlockTokens), kFillsAnyDevice);
}

std::vector<LinearPlan> candidate_plans(const LinearShape& shape, const SplitLimits& limits,
                                        const DeviceInfo& device) {
  std::vector<LinearPlan> plans;
  for (const std::vector<Batch>& batches : batches_for(shape)) {
    for (const Batch& batch : batches) {
      LinearChoice choice{.x_path = batch.x_path, .tokens = batch.tokens};
      for (choice.cluster_size = 1; choice.cluster_size <= kMaxClusterSize; ++choice.cluster_size) {
        for (choice.teams = 1; choice.teams <= kMaxTeams; ++choice.teams) {
          if (is_allowed(choice, shape, limits)) add_plans(shape, device, choice, plans);
        }
      }
    }
    if (!plans.empty()) break;
  }
  return plans;
}

std::optional<LinearPlan> plan_linear(const LinearShape& shape, const SplitLimits& limits,
                                      const DeviceInfo& device) {
  const std::vector<LinearPlan> plans = candidate_plans(shape, limits, device);
  if (plans.empty()) return std::nullopt;
  return std::ranges::min(plans, {},
                          [&](const LinearPlan& plan) { return estimate_us(plan, shape, device); });
}

}  // namespace onchip::cuda
