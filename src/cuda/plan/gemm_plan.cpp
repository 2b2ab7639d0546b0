#include "cuda/plan/gemm_plan.h"

#include <set>

#include "cuda/plan/tuning.h"

namespace onchip::cuda {
namespace {

constexpr int kMinStages = 3;
constexpr int kEnoughStages = 4;
constexpr int64_t kMinBandRows = 8;

int count_strips(const LinearShape& shape) { return ceil_div(shape.num_tiles, kGroupWarps); }

void lay_out_shared(GemmPlan& plan, const LinearShape& shape, const DeviceInfo& device) {
  const int weight_bytes = plan.strips * kGroupWarps * shape.record_bytes;
  plan.stage_bytes = round_up(plan.tile.x_bytes() + weight_bytes, kSwizzleBytes);
  plan.fill_depth = std::max(ceil_div(tuning::kFillBytes, weight_bytes), 2);
  // All of it, so that no SM gets two blocks while another has none.
  plan.shared_bytes = device.block_shared_bytes;
  const auto stages_beside = [&](int num_bytes) {
    return std::min(kMaxStages, (plan.shared_bytes - kHeaderBytes - num_bytes) / plan.stage_bytes);
  };
  if (plan.cluster_size == 1) {
    plan.num_stages = stages_beside(plan.stages_y ? plan.strips * plan.tile.strip_bytes() : 0);
    return;
  }
  const int inbox_bytes = plan.rank_fragments * plan.cluster_size * kFragmentBytes;
  plan.inbox_reuses = stages_beside(inbox_bytes) < kEnoughStages;
  plan.num_stages = stages_beside(plan.inbox_reuses ? 0 : inbox_bytes);
}

GemmPlan complete(const GemmChoice& choice, const LinearShape& shape, const DeviceInfo& device) {
  GemmPlan plan{choice};
  plan.tokens = choice.tile.tokens();
  plan.token_tiles =
      ceil_div(static_cast<int>(std::min<int64_t>(shape.m, plan.tokens)), kTileTokens);
  plan.strips = ceil_div(count_strips(shape), choice.num_columns);
  plan.num_wide = count_strips(shape) - (plan.strips - 1) * choice.num_columns;
  plan.groups = std::min(plan.strips, choice.tile.max_groups);
  plan.shares_third = choice.tile.row_tiles == 2 && (choice.stages_y || choice.cluster_size > 1);
  plan.num_tiles = shape.num_tiles;
  plan.num_units = shape.num_units;
  plan.block_units = ceil_div(shape.num_units, choice.cluster_size);
  plan.ordered_row_bytes = shape.streamable ? 0 : shape.num_units * kUnitRowBytes;
  // A band's x stays in the cache, which keeps a copy in each of its halves.
  const int64_t row_bytes = int64_t{plan.tokens} * std::max(shape.num_units, 1) * kUnitRowBytes;
  plan.band_rows =
      static_cast<int>(std::clamp(device.l2_bytes / 3 / row_bytes, kMinBandRows, 4 * kMinBandRows));
  plan.y_outgrows_cache = 2 * shape.m * shape.num_tiles * kTileRows > device.l2_bytes / 2;
  plan.rank_fragments = ceil_div(plan.num_fragments(plan.strips), choice.cluster_size);
  lay_out_shared(plan, shape, device);
  return plan;
}

// For each width, the fewest columns; and as many as take no more rounds of the device.
std::set<int> column_counts(const GemmTile& tile, const LinearShape& shape, int num_clusters) {
  const int64_t num_rows = ceil_div(shape.m, tile.tokens());
  std::set<int> counts;
  for (int strips = 1; strips <= tile.max_groups * tile.row_tiles; ++strips) {
    const int fewest = ceil_div(count_strips(shape), strips);
    counts.insert(fewest);
    if (fewest * num_rows <= num_clusters) continue;
    const int64_t filling = round_up(fewest * num_rows, num_clusters) / num_rows;
    counts.insert(static_cast<int>(std::min<int64_t>(filling, count_strips(shape))));
  }
  return counts;
}

void add_plans(GemmChoice choice, const LinearShape& shape, const DeviceInfo& device,
               std::vector<GemmPlan>& plans) {
  const int num_clusters = device.max_clusters[choice.cluster_size];
  if (num_clusters == 0) return;
  for (const int count : column_counts(choice.tile, shape, num_clusters)) {
    choice.num_columns = count;
    for (const bool stages_y : {false, true}) {
      choice.stages_y = stages_y;
      if (stages_y && choice.cluster_size > 1) break;
      const GemmPlan plan = complete(choice, shape, device);
      if (plan.num_stages >= kMinStages) plans.push_back(plan);
    }
  }
}

}  // namespace

std::vector<GemmPlan> candidate_gemm_plans(const LinearShape& shape, int num_parts,
                                           const DeviceInfo& device) {
  std::vector<GemmPlan> plans;
  const bool fits = can_reorder(shape, device);
  for (int size = 1; size <= kPortableClusterSize && (shape.streamable || fits); ++size) {
    const bool allowed = num_parts == 0 ? size <= shape.num_units : size == num_parts;
    if (!allowed) continue;
    for (const GemmTile& tile : kGemmTiles) {
      add_plans({.tile = tile, .cluster_size = size}, shape, device, plans);
    }
  }
  return plans;
}

}  // namespace onchip::cuda
