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
  const double products = runs * plan.tile.num_products;
  const double tile_us = cost::kUnpack + products * cost::kProduct +
                         plan.tokens * (cost::kToken + runs * cost::kScaleToken);
  const double alone_us = tile_us + cost::kUnitLatency + products * cost::kProductLatency;
  return overlapped(plan.tile.row_tiles * overlapped(plan.groups * tile_us, alone_us),
                    cost::kCacheByte * plan.stage_bytes * num_blocks);
}

double finish_us(const GemmPlan& plan) {
  if (plan.cluster_size == 1) return cost::kStoreFragment * plan.num_fragments();
  return cost::kCluster + cost::kSendFragment * plan.num_fragments() +
         cost::kAddFragment * plan.rank_fragments +
         cost::kAddLatency * ceil_div(plan.rank_fragments, plan.groups * kGroupWarps);
}

// Its own start, and a read and a write of x.
double reorder_us(const GemmPlan& plan, const LinearShape& shape, const DeviceInfo& device) {
  if (plan.ordered_row_bytes == 0) return 0;
  return cost::kReorderStart +
         2.0 * static_cast<double>(shape.m * plan.ordered_row_bytes) / device.bytes_per_us;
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
  const double restarts_us = plan.cluster_size == 1 ? 0 : (num_rounds - 1) * cost::kRestart;
  return reorder_us(plan, shape, device) + cost::kStart + cost::kStartByte * plan.stage_bytes +
         restarts_us + num_rounds * finish_us(plan) +
         overlapped(cost::kMemory * read_us(shape, device), num_rounds * loop_us);
}

}  // namespace onchip::cuda
