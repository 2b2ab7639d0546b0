#include "cuda/plan/decode_plan.h"

#include "cuda/plan/score_rule.h"
#include "cuda/plan/tuning.h"

namespace onchip::cuda {
namespace {

constexpr int kBarrierBytes = 16;
constexpr int kRingBarrierBytes = 8 * kMaxDecodeWarps * kMaxDecodeStages;

// Rows that a block should expect to share their keys.
int64_t typical_rows(const AttentionShape& shape) {
  return int64_t{shape.group_heads} * ceil_div(shape.num_queries, shape.num_packed());
}

struct BlockLimits {
  DecodeKernel kernel;
  int most_warps;
  int most_bytes;
  bool copies_boxes;
};

// It has no warps if the limits are too tight.
DecodePlan block_plan(const AttentionShape& shape, const BlockLimits& limits, int cluster_size) {
  DecodePlan plan;
  plan.kernel = limits.kernel;
  plan.row_cells = shape.value_dim / kCellColumns;
  plan.cluster_size = cluster_size;
  plan.copies_boxes = limits.copies_boxes;
  const int ring_bytes = kRowRingStages * plan.kernel.stage_bytes();
  const int head_bytes = shape.fused ? head_pitch(plan.kernel.dim) : 0;
  const int free_bytes = limits.most_bytes - kRingBarrierBytes - 2 * head_bytes;
  plan.team_warps = static_cast<int>(std::min<int64_t>(
      ceil_div(typical_rows(shape), plan.kernel.warp_rows),
      std::min(limits.most_warps, free_bytes / (ring_bytes + plan.kernel.warp_rows * head_bytes))));
  const auto most_rows = static_cast<int>(
      std::min<int64_t>(int64_t{shape.group_heads} * shape.num_queries, plan.item_rows()));
  plan.item_cells = most_rows * plan.row_cells;
  plan.slice_shift = static_cast<int>(std::bit_width(ceil_div(plan.item_cells, cluster_size) - 1U));
  const int inbox_bytes =
      cluster_size == 1 ? 0 : kBarrierBytes + (cluster_size << plan.slice_shift) * kCellBytes;
  const int rings_bytes = free_bytes - inbox_bytes - most_rows * head_bytes;
  plan.num_teams =
      std::min(limits.most_warps, rings_bytes / ring_bytes) / std::max(plan.team_warps, 1);
  if (plan.num_warps() <= 0) return {};
  plan.round_keys = plan.num_warps() * kWarpKeys;
  plan.num_stages = std::min(rings_bytes / (plan.num_warps() * plan.kernel.stage_bytes()),
                             plan.copies_boxes ? kMaxDecodeStages : kRowRingStages);
  plan.ring_bytes = plan.num_stages * plan.kernel.stage_bytes();
  plan.barriers_offset = plan.num_warps() * plan.ring_bytes;
  plan.inbox_offset = plan.barriers_offset + kRingBarrierBytes;
  plan.heads_offset = plan.inbox_offset + inbox_bytes;
  plan.shared_bytes = plan.heads_offset + (most_rows + 2) * head_bytes;
  return plan;
}

// Half an SM leaves room for the next kernel to start.
std::vector<BlockLimits> block_limits(const AttentionShape& shape, const DeviceInfo& device) {
  const bool has_few_rows = typical_rows(shape) <= kMmaRows;
  std::vector<BlockLimits> limits;
  for (const DecodeKernel& kernel : kDecodeKernels) {
    if (kernel.dim != shape.padded_dim() || (has_few_rows && kernel.warp_rows > kMmaRows)) continue;
    const bool boxes = shape.boxed_cache && !device.portable;
    for (const int warps : {6, 4}) {
      if (2 * warps * kWarpSize * kernel.num_registers() <= kSmRegisters)
        limits.push_back({kernel, warps, device.shared_bytes_for(2), boxes});
    }
    limits.push_back({kernel, kMaxDecodeWarps, device.block_shared_bytes, boxes});
  }
  return limits;
}

DecodePlan completed(DecodePlan plan, const AttentionShape& shape, const DeviceInfo& device) {
  plan.order = ItemOrder(shape, 1, plan.item_rows(), device);
  plan.by_team_warps = Divisor(plan.team_warps);
  plan.by_cluster_size = Divisor(plan.cluster_size);
  plan.by_lane_slots = Divisor(plan.order.lane_slots());
  plan.by_row_cells = Divisor(plan.row_cells);
  return plan;
}

// For a plan whose blocks are counted.
DecodePlan with_overlap(DecodePlan plan, const AttentionShape& shape, const DeviceInfo& device) {
  plan.by_num_blocks = Divisor(plan.num_blocks);
  plan.early_blocks = device.num_sms;
  const double all_bytes = 1.0 * shape.num_lanes() * shape.most_keys * shape.key_bytes();
  const double prefetched_bytes =
      std::min(tuning::kPrefetchedShare * all_bytes, tuning::kCacheShare * device.l2_bytes);
  const double round_bytes =
      1.0 * std::min(plan.num_blocks, device.num_sms) * plan.round_keys * shape.key_bytes();
  plan.prefetched_rounds =
      std::max(static_cast<int>(prefetched_bytes / round_bytes), plan.num_stages);
  plan.release_lead =
      std::max(plan.num_stages * plan.round_keys, tuning::kReleaseLeadBytes / shape.key_bytes());
  return plan;
}

void add_range_plans(const AttentionShape& shape, const BlockLimits& limits,
                     const DeviceInfo& device, std::vector<DecodePlan>& plans) {
  DecodePlan plan = block_plan(shape, limits, 1);
  // Ranges do not skip what only a sequence's other items see, so they are for few items.
  if (plan.num_warps() == 0 || shape.sequences == Sequences::kPacked ||
      typical_rows(shape) > tuning::kMostRangeRows)
    return;
  plan = completed(plan, shape, device);
  const int64_t item_units = shape.most_keys / kWarpKeys + 2 + tuning::kItemStartUnits;
  if (plan.order.num_items() * item_units > kMaxScoreLength) return;
  plan.takes_ranges = true;
  for (int on_sm = 1; on_sm <= std::min(plan.blocks_on_sm(device), 2); ++on_sm) {
    plan.num_blocks = on_sm * device.num_sms;
    plans.push_back(with_overlap(plan, shape, device));
  }
}

void add_cluster_plans(const AttentionShape& shape, const BlockLimits& limits,
                       const DeviceInfo& device, std::vector<DecodePlan>& plans) {
  for (int size = 1; size <= kMaxClusterSize && device.max_clusters[size] > 0; ++size) {
    DecodePlan plan = block_plan(shape, limits, size);
    if (plan.num_warps() == 0) return;
    plan = completed(plan, shape, device);
    if (size > 1 && plan.order.num_items() > 2 * int64_t{device.max_clusters[size]}) return;
    plan.num_blocks = static_cast<int>(plan.order.num_items()) * size;
    plans.push_back(with_overlap(plan, shape, device));
  }
}

}  // namespace

std::vector<DecodePlan> decode_candidates(const AttentionShape& shape, const DeviceInfo& device) {
  std::vector<DecodePlan> plans;
  for (const BlockLimits& limits : block_limits(shape, device)) {
    add_range_plans(shape, limits, device, plans);
    add_cluster_plans(shape, limits, device, plans);
  }
  return plans;
}

int64_t decode_scratch_bytes(AttentionShape shape, const DeviceInfo& device) {
  std::vector<DecodePlan> plans;
  for (const BlockLimits& limits : block_limits(shape, device)) {
    for (const bool fused : {false, true}) {
      shape.fused = fused;
      add_range_plans(shape, limits, device, plans);
    }
  }
  int64_t num_bytes = 0;
  for (const DecodePlan& plan : plans) num_bytes = std::max(num_bytes, plan.scratch_bytes());
  return num_bytes;
}

}  // namespace onchip::cuda
