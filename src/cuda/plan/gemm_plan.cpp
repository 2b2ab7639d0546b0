#include "cuda/plan/gemm_plan.h"

#include "cuda/plan/cost_model.h"
#include "cuda/plan/planner.h"

namespace onchip::cuda {
namespace {

// Beyond this the small-batch kernel, whose cost model was not fitted there, is not considered.
constexpr int64_t kMostContestedTokens = 256;

GemmPlan complete(const GemmChoice& choice, const LinearShape& shape, const DeviceInfo& device) {
  GemmPlan plan{choice};
  plan.tokens = choice.tile.tokens();
  plan.block_tiles = choice.groups * kGroupWarps * choice.tile.row_tiles;
  plan.num_tiles = shape.num_tiles;
  plan.num_units = shape.num_units;
  plan.num_columns = ceil_div(shape.num_tiles, plan.block_tiles);
  plan.ordered_row_bytes = shape.streamable ? 0 : shape.num_units * kUnitRowBytes;
  plan.stage_bytes =
      round_up(choice.tile.x_bytes() + plan.block_tiles * shape.record_bytes, kSwizzleBytes);
  // All of it, so that no SM gets two blocks while another has none.
  plan.shared_bytes = device.block_shared_bytes;
  plan.num_stages = std::min(kMaxStages, (plan.shared_bytes - kHeaderBytes) / plan.stage_bytes);
  plan.rank_fragments = ceil_div(plan.num_fragments(), choice.cluster_size);
  return plan;
}

}  // namespace

std::vector<GemmPlan> candidate_gemm_plans(const LinearShape& shape, int num_parts,
                                           const DeviceInfo& device) {
  std::vector<GemmPlan> plans;
  // To be reordered, a token must fit in shared memory.
  const bool fits = shape.k > 0 && shape.num_units * kUnitRowBytes <= device.block_shared_bytes;
  for (int size = 1; size <= kPortableClusterSize && (shape.streamable || fits); ++size) {
    const bool allowed = num_parts == 0 ? size <= shape.num_units : size == num_parts;
    if (!allowed || device.max_clusters[size] == 0) continue;
    for (const GemmTile& tile : kGemmTiles) {
      for (int groups = 1; groups <= tile.max_groups; ++groups) {
        plans.push_back(complete({tile, groups, size}, shape, device));
      }
    }
  }
  return plans;
}

std::optional<GemmPlan> plan_gemm_if_faster(const LinearShape& shape, int num_parts,
                                            const DeviceInfo& device) {
  const auto estimate = [&](const auto& plan) { return estimate_us(plan, shape, device); };
  const std::vector<GemmPlan> plans = candidate_gemm_plans(shape, num_parts, device);
  if (plans.empty()) return std::nullopt;
  const GemmPlan best = std::ranges::min(plans, {}, estimate);
  if (shape.m > kMostContestedTokens) return best;
  const std::optional<LinearPlan> rival = plan_linear(shape, {.num_parts = num_parts}, device);
  return rival && estimate(*rival) < estimate(best) ? std::nullopt : std::optional(best);
}

}  // namespace onchip::cuda
