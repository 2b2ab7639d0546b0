#include "cuda/plan/probs_plan.h"

#include <cmath>
#include <utility>

#include "core/math.h"
#include "cuda/plan/score_rule.h"

namespace onchip::cuda {
namespace {

// All but the clusters' shares. A fold keeps its sums in registers, so its jobs are single heads.
ScoreSchedule schedule_of(const ProbsShape& shape, int tile_keys, int teams, int num_ranks) {
  const int query_tiles = std::max(ceil_div(shape.num_queries, kTileQueries), 1);
  const int job_items = query_tiles * (folds(shape.pass) ? 1 : shape.group_heads);
  return with_divisors({.tile_keys = tile_keys,
                        .query_tiles = query_tiles,
                        .key_tiles = ceil_div(shape.num_keys, tile_keys),
                        .job_items = job_items,
                        .teams = teams,
                        .num_ranks = num_ranks,
                        .grain = folds(shape.pass) ? query_tiles : 1});
}

void share_out(ScoreSchedule& schedule, const ProbsShape& shape, int num_clusters) {
  const int num_grains = shape.num_heads * schedule.query_tiles / schedule.grain;
  schedule.num_clusters = std::min(num_clusters, num_grains);
  schedule.cluster_grains = num_grains / schedule.num_clusters;
  schedule.num_longer = num_grains % schedule.num_clusters;
}

// Takes as many stages as fit and can be used. False if none fits.
bool lay_out(ProbsPlan& plan, const ProbsShape& shape, int most_bytes) {
  const ScoreSchedule& schedule = plan.schedule;
  const int num_warps = schedule.teams * kGroupWarps;
  const int row_bytes = 2 * round_up(shape.head_dim, kChunkInputs);
  plan.stage_bytes = plan.kernel.keys * row_bytes;
  plan.query_bytes = kTileQueries * row_bytes;
  plan.inbox_bytes = plan.cluster_size > 1
                         ? plan.cluster_size * kWarpQueries * stats_bytes(plan.kernel.general)
                         : 0;
  const int queries_bytes = schedule.teams * plan.query_bytes;
  const int spans_bytes = plan.kernel.transposes()     ? kMaxKeyStages * kColumnStatsBytes
                          : shape.pass == Pass::kStats ? 0
                                                       : num_warps * plan.num_spans * kSpanBytes;
  const int rest = kSwizzleBytes + queries_bytes + spans_bytes + num_warps * 2 * plan.inbox_bytes;
  const int most_jobs = ceil_div(schedule.first_item(1) - schedule.grain, schedule.job_items) + 1;
  plan.num_stages = std::min({(most_bytes - rest) / plan.stage_bytes, kMaxKeyStages,
                              plan.kernel.streams ? kMaxKeyStages : most_jobs});
  plan.queries_offset = kSwizzleBytes + plan.num_stages * plan.stage_bytes;
  plan.spans_offset = plan.queries_offset + queries_bytes;
  plan.inboxes_offset = plan.spans_offset + spans_bytes;
  plan.shared_bytes = rest + plan.num_stages * plan.stage_bytes;
  return plan.num_stages >= 1;
}

void add_plans(ProbsPlan plan, const ProbsShape& shape, const DeviceInfo& device,
               std::vector<ProbsPlan>& plans) {
  const ScoreSchedule& schedule = plan.schedule;
  const int num_items = shape.num_heads * schedule.query_tiles;
  const int one_wave = device.max_clusters[plan.cluster_size] * plan.cluster_size;
  // Where clusters differ in their work, the device deals out short ones best.
  const int short_ones = folds(shape.pass) ? shape.num_heads : ceil_div(num_items, schedule.teams);
  int previous = 0;
  for (const int count : {std::max(one_wave / schedule.num_ranks, 1), short_ones}) {
    share_out(plan.schedule, shape, count);
    if (std::exchange(previous, schedule.num_clusters) == schedule.num_clusters) continue;
    if (schedule.teams > schedule.first_item(1)) continue;
    for (const int num_spans : {1, 2}) {
      plan.num_spans = num_spans;
      if (num_spans > 1 &&
          (shape.pass != Pass::kProbs || plan.kernel.keys == kSpanKeys || !shape.aligned))
        break;
      if (lay_out(plan, shape, device.block_shared_bytes)) plans.push_back(plan);
    }
  }
}

}  // namespace

ProbsShape as_run_by(const ProbsKernel& kernel, ProbsShape shape) {
  if (!kernel.transposes()) return shape;
  std::swap(shape.num_queries, shape.num_keys);
  shape.pass = Pass::kStats;
  shape.group_heads = 1;
  return shape;
}

std::vector<ProbsPlan> candidate_plans(const ProbsShape& given, const DeviceInfo& device) {
  std::vector<ProbsPlan> plans;
  for (const ProbsKernel& kernel : kProbsKernels) {
    if (kernel.pass != given.pass || kernel.general != given.general) continue;
    const ProbsShape shape = as_run_by(kernel, given);
    const int key_tiles = ceil_div(shape.num_keys, kernel.keys);
    const int most_ranks = shape.pass == Pass::kFold
                               ? key_tiles
                               : std::min(key_tiles, kernel.transposes() ? 1 : kMaxClusterSize);
    for (int ranks = kernel.streams ? 1 : key_tiles; ranks <= most_ranks; ++ranks) {
      const int cluster_size = shape.pass == Pass::kFold ? 1 : ranks;
      if (device.max_clusters[cluster_size] == 0) continue;
      // Fewer ranks would take no more steps.
      if (ranks > 1 && ceil_div(key_tiles, ranks - 1) == ceil_div(key_tiles, ranks)) continue;
      for (int teams = 1; teams <= kernel.max_teams; ++teams) {
        add_plans({.kernel = kernel,
                   .schedule = schedule_of(shape, kernel.keys, teams, ranks),
                   .cluster_size = cluster_size},
                  shape, device, plans);
      }
    }
  }
  return plans;
}

std::vector<ProbsPlan> plan_probs(const ProbsShape& shape, const DeviceInfo& device) {
  const auto best_of = [&](std::initializer_list<Pass> passes) {
    std::pair<double, std::vector<ProbsPlan>> route;
    for (const Pass pass : passes) {
      if (pass == Pass::kStats && shape.num_queries == 0) continue;
      ProbsShape part = shape;
      part.pass = pass;
      std::pair<double, ProbsPlan> best{INFINITY, {}};
      for (const ProbsPlan& plan : candidate_plans(part, device)) {
        const double us = estimate_us(plan, part, device);
        if (us < best.first) best = {us, plan};
      }
      route.first += best.first;
      route.second.push_back(best.second);
    }
    return route;
  };
  if (shape.pass == Pass::kProbs) return best_of({Pass::kProbs}).second;
  auto held = best_of({Pass::kStatsAndFold});
  auto apart = best_of({Pass::kStats, Pass::kFold});
  return std::move(held.first <= apart.first ? held.second : apart.second);
}

}  // namespace onchip::cuda
