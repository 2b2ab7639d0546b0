// The expected time of a large-batch plan among other calls of its kind.
#include "cuda/plan/cost_model.h"
#include "cuda/plan/gemm_plan.h"
#include "cuda/plan/tuning.h"

namespace onchip::cuda {
namespace {

namespace cost = tuning::gemm_cost;

// One stage of the ring, in a block that shares the L2 cache with `num_blocks` in all.
double unit_us(const GemmPlan& plan, const LinearShape& shape, double num_blocks) {
  const double runs = 1.0 * kUnitSlots / shape.run_length;
  const double tile_us =
      cost::kDequantize + plan.tokens * (cost::kToken + runs * cost::kScaleToken);
  const double alone_us =
      tile_us + cost::kUnitLatency + runs * plan.tile.num_products * cost::kDrain;
  const double multiply_us = plan.tile.row_tiles * overlapped(plan.groups * tile_us, alone_us);
  const double load_us = plan.stage_bytes * std::max(cost::kSmByte, cost::kCacheByte * num_blocks);
  return overlapped(multiply_us, load_us);
}

double finish_us(const GemmPlan& plan) {
  if (plan.cluster_size == 1) return cost::kStoreFragment * plan.num_fragments();
  return cost::kCluster + cost::kSendFragment * plan.num_fragments() +
         cost::kAddFragment * plan.rank_fragments;
}

}  // namespace

double estimate_us(const GemmPlan& plan, const LinearShape& shape, const DeviceInfo& device) {
  const int64_t num_patches = plan.num_columns * ceil_div(shape.m, plan.tokens);
  const auto num_rounds =
      static_cast<double>(ceil_div(num_patches, device.max_clusters[plan.cluster_size]));
  const double num_blocks = static_cast<double>(num_patches * plan.cluster_size) / num_rounds;
  const double loop_us =
      ceil_div(plan.num_units, plan.cluster_size) * unit_us(plan, shape, num_blocks);
  // Only blocks that split k end after each patch.
  const double num_starts = plan.cluster_size == 1 ? 1 : num_rounds;
  return num_starts * cost::kStart + num_rounds * finish_us(plan) +
         overlapped(cost::kMemory * read_us(shape, device), num_rounds * loop_us);
}

}  // namespace onchip::cuda
