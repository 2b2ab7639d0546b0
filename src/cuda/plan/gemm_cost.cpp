// The expected time of a large-batch plan among other calls of its kind.
#include "cuda/plan/cost_model.h"
#include "cuda/plan/gemm_plan.h"
#include "cuda/plan/tuning.h"

namespace onchip::cuda {
namespace {

namespace cost = tuning::gemm_cost;

// One stage of the ring, in a block that shares the L2 cache with `num_blocks` in all.
double unit_us(const GemmPlan& plan, const LinearShape& shape, int strips, double num_blocks) {
  const double runs = 1.0 * kUnitSlots / shape.run_length;
  const double products = runs * plan.tile.num_products;
  const double strip_us = cost::kUnpack + products * cost::kProduct +
                          plan.tokens * (cost::kToken + runs * cost::kScaleToken);
  const double alone_us = strip_us + cost::kUnitLatency + products * cost::kProductLatency;
  return overlapped(overlapped(strips * strip_us, ceil_div(strips, plan.groups) * alone_us),
                    cost::kCacheByte * plan.stage_bytes * num_blocks);
}

double finish_us(const GemmPlan& plan, int strips) {
  const int num_fragments = plan.num_fragments(strips);
  if (plan.cluster_size == 1)
    return (plan.stages_y ? 0.3 : 1) * cost::kStoreFragment * num_fragments;
  return cost::kCluster + cost::kSendFragment * num_fragments * (1 - 1.0 / plan.cluster_size) +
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

// That of the first cluster, which has the most patches of either width.
double estimate_us(const GemmPlan& plan, const LinearShape& shape, const DeviceInfo& device) {
  const int64_t num_rows = ceil_div(shape.m, plan.tokens);
  const auto rounds_for = [&](int num_columns) {
    return static_cast<double>(
        ceil_div(num_columns * num_rows, device.max_clusters[plan.cluster_size]));
  };
  const double num_rounds = rounds_for(plan.num_columns);
  const double num_wide = rounds_for(plan.num_wide);
  const auto for_all_patches = [&](const auto& us_of_width) {
    return num_wide * us_of_width(plan.strips) +
           (num_rounds - num_wide) * us_of_width(plan.strips - 1);
  };
  const double num_blocks =
      static_cast<double>(num_rows * plan.num_columns * plan.cluster_size) / num_rounds;
  const double loops_us = plan.block_units * for_all_patches([&](int strips) {
                            return unit_us(plan, shape, strips, num_blocks);
                          });
  // Only blocks that split k end after each patch.
  const double restarts_us = plan.cluster_size == 1 ? 0 : (num_rounds - 1) * cost::kRestart;
  return reorder_us(plan, shape, device) + cost::kStart + cost::kStartByte * plan.stage_bytes +
         restarts_us + for_all_patches([&](int strips) { return finish_us(plan, strips); }) +
         overlapped(cost::kMemory * read_us(shape, device), loops_us);
}

}  // namespace onchip::cuda
