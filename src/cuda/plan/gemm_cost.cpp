// The expected time of a large-batch plan among other calls of its kind.
#include "cuda/plan/cost_model.h"
#include "cuda/plan/gemm_plan.h"
#include "cuda/plan/tuning.h"

namespace onchip::cuda {
namespace {

namespace cost = tuning::gemm_cost;

// One stage of the ring, in a block that shares the L2 cache and the power with `num_blocks` in
// all.
double unit_us(const GemmPlan& plan, const LinearShape& shape, int strips, double num_blocks) {
  const double runs = 1.0 * kUnitSlots / shape.run_length;
  const double products = runs * plan.tile.num_products;
  const double strip_us = cost::kUnpack + products * cost::kProduct +
                          plan.tokens * (cost::kToken + runs * cost::kScaleToken);
  const double alone_us = strip_us + products * cost::kProductLatency;
  const int num_bytes = plan.tile.x_bytes() + strips * kGroupWarps * shape.record_bytes;
  return overlapped(strips * strip_us, ceil_div(strips, plan.groups) * alone_us) +
         cost::kCacheByte * num_bytes * num_blocks;
}

double finish_us(const GemmPlan& plan, int strips) {
  const int num_fragments = plan.num_fragments(strips);
  if (plan.cluster_size == 1) {
    return cost::kPatch +
           (plan.stages_y ? cost::kStageFragment : cost::kStoreFragment) * num_fragments;
  }
  const int num_batches =
      ceil_div(plan.rank_fragments, kAddedFragments * plan.groups * kGroupWarps);
  return cost::kPatch + cost::kCluster + (plan.inbox_reuses ? cost::kMeeting : 0) +
         cost::kSendFragment * num_fragments * (1 - 1.0 / plan.cluster_size) +
         cost::kPart * plan.cluster_size * num_batches;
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
  const auto num_rows = static_cast<double>(ceil_div(shape.m, plan.tokens));
  const auto rounds_for = [&](int num_columns) {
    return std::ceil(num_columns * num_rows / device.max_clusters[plan.cluster_size]);
  };
  const double num_rounds = rounds_for(plan.num_columns);
  const double num_wide = rounds_for(plan.num_wide);
  const auto over_patches = [&](const auto& of_width) {
    return num_wide * of_width(plan.strips) + (num_rounds - num_wide) * of_width(plan.strips - 1);
  };
  const double num_blocks = num_rows * plan.num_columns * plan.cluster_size / num_rounds;
  const double loops_us = plan.block_units * over_patches([&](int strips) {
                            return unit_us(plan, shape, strips, num_blocks);
                          });
  // Only blocks that split k end after each patch.
  const double restarts_us = plan.cluster_size == 1 ? 0 : (num_rounds - 1) * cost::kRestart;
  const double memory_us = read_us(shape, device);
  const double start_us = cost::kStart + cost::kStartByte * plan.stage_bytes +
                          cost::kStartOfAll * num_blocks / device.num_sms +
                          cost::kFill * std::min(memory_us, cost::kRingUs);
  return reorder_us(plan, shape, device) + start_us + restarts_us +
         over_patches([&](int strips) { return finish_us(plan, strips); }) +
         overlapped(cost::kMemory * memory_us, loops_us);
}

}  // namespace onchip::cuda
