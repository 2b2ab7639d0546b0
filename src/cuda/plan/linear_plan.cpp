#include "cuda/plan/linear_plan.h"

#include "cuda/plan/tuning.h"

namespace onchip::cuda {
namespace {

// Shifts each token's row by four banks, so that ldmatrix reads eight rows at once.
constexpr int kRowPadding = 16;

void split_work(LinearPlan& plan, const LinearShape& shape) {
  plan.tile = {ceil_div(plan.tokens, kTileTokens), plan.row_tiles};
  plan.norms = shape.norms;
  plan.num_tiles = shape.num_tiles;
  plan.num_units = shape.num_units;
  plan.block_tiles = ceil_div(shape.num_tiles, plan.num_clusters);
  plan.block_units = ceil_div(shape.num_units, plan.cluster_size);
  plan.even_tiles = shape.num_tiles / plan.num_clusters;
  plan.spare_tiles = shape.num_tiles % plan.num_clusters;
  // The reduction needs a warp for each tile of tokens.
  plan.team_warps = std::max(ceil_div(plan.block_tiles, plan.row_tiles),
                             ceil_div(plan.tile.token_tiles, plan.teams));
  plan.num_consumers = plan.team_warps * plan.teams;
  plan.num_parts = plan.cluster_size * plan.teams;
}

// Returns the bytes that x needs apart from its stages.
int64_t lay_out_x(LinearPlan& plan) {
  const int64_t num_units = plan.block_units;
  switch (plan.x_path) {
    case XPath::kStreamed:
      plan.x_unit_bytes =
          kUnitRowBytes * (plan.tokens > kTileTokens ? 2 * kTileTokens : plan.tokens);
      plan.x_stage_bytes = round_up(plan.teams * plan.x_unit_bytes, kSwizzleBytes);
      return 0;
    case XPath::kRows:
      plan.x_unit_bytes = kUnitRowBytes;
      return plan.tokens * (num_units * plan.x_unit_bytes + kRowPadding);
    default:
      plan.x_unit_bytes = kUnitSlots * kSlotColumnBytes;
      return plan.tile.token_tiles * num_units * plan.x_unit_bytes;
  }
}

bool lay_out_shared(LinearPlan& plan, const LinearShape& shape, int budget_bytes) {
  const int64_t x_bytes = lay_out_x(plan);
  const int64_t norm_bytes = plan.norms ? int64_t{plan.block_units} * kUnitRowBytes : 0;
  const int squares_bytes = plan.norms ? plan.cluster_size * kSquaresBytes : 0;
  if (x_bytes + norm_bytes > budget_bytes) return false;
  budget_bytes -= static_cast<int>(norm_bytes) + squares_bytes;
  plan.x_pitch = static_cast<int>(x_bytes) /
                 (plan.x_path == XPath::kRows ? plan.tokens : plan.tile.token_tiles);
  const int fixed_bytes = kHeaderBytes + round_up(static_cast<int>(x_bytes), kChunkBytes);
  const int num_steps = std::max(ceil_div(plan.block_units, plan.teams), 1);
  plan.stage_bytes = plan.teams * plan.block_tiles * shape.record_bytes;
  plan.num_stages =
      std::min({(budget_bytes - fixed_bytes) / (plan.stage_bytes + plan.x_stage_bytes), num_steps,
                kMaxStages});
  if (plan.num_stages < std::min(num_steps, 2)) return false;
  plan.ring_offset = fixed_bytes + plan.num_stages * plan.x_stage_bytes;

  plan.quad_lanes = std::min(ceil_div(plan.tokens, 2), 4);
  plan.fragment_bytes = plan.quad_lanes * 8 * 16;
  const int inbox_bytes = ceil_div(plan.block_tiles, plan.cluster_size) * plan.tile.token_tiles *
                          plan.num_parts * plan.fragment_bytes;
  const int loop_bytes = plan.ring_offset + plan.num_stages * plan.stage_bytes;
  plan.inbox_reuses = loop_bytes + inbox_bytes > budget_bytes;
  plan.inbox_offset = plan.inbox_reuses ? kHeaderBytes : loop_bytes;
  plan.norm_offset = std::max(loop_bytes, plan.inbox_offset + inbox_bytes);
  plan.squares_offset = plan.norm_offset + static_cast<int>(norm_bytes);
  plan.shared_bytes = plan.squares_offset + squares_bytes;
  return plan.norm_offset <= budget_bytes;
}

void pace_loads(LinearPlan& plan, const LinearShape& shape) {
  const bool fits_ring = plan.block_units <= plan.num_stages * plan.teams;
  plan.fill_depth =
      ceil_div(fits_ring ? tuning::kFillBytesOfShortKernel : tuning::kFillBytes, plan.stage_bytes);
  plan.refill_depth =
      std::min(std::max(ceil_div(tuning::kRefillBytes, plan.stage_bytes), 2), plan.num_stages);
  plan.prefetch_units = ceil_div(tuning::kPrefetchBytes, plan.block_tiles * shape.record_bytes);
}

void schedule_release(LinearPlan& plan, const LinearShape& shape, const DeviceInfo& device) {
  const bool half_of_every_sm = shape.m <= plan.tokens &&
                                plan.num_clusters * plan.cluster_size == device.num_sms &&
                                plan.num_clusters <= device.max_clusters[plan.cluster_size] &&
                                plan.shared_bytes <= device.shared_bytes_for(2);
  const double release_us = read_us(shape, device) - tuning::kReleaseLeadUs -
                            tuning::kReleaseLeadUsPerToken * plan.tokens;
  if (!half_of_every_sm) {
    plan.release = Release::kAtEnd;
  } else if (release_us <= 0) {
    plan.release = Release::kAtStart;
  } else {
    plan.release = Release::kByClock;
    plan.release_ns = static_cast<uint32_t>(1e3 * release_us);
    plan.hold_ns = static_cast<uint32_t>(1e3 * (release_us + tuning::kPlacementUs));
  }
}

}  // namespace

double read_us(const LinearShape& shape, const DeviceInfo& device) {
  const double num_bytes = 1.0 * shape.num_tiles * shape.num_units * shape.record_bytes;
  return num_bytes / (tuning::kReadEfficiency * device.bytes_per_us);
}

std::optional<LinearPlan> complete_plan(const LinearChoice& choice, const LinearShape& shape,
                                        const DeviceInfo& device) {
  LinearPlan plan;
  static_cast<LinearChoice&>(plan) = choice;
  split_work(plan, shape);
  if (!plan.tile.serves(shape.run_length)) return std::nullopt;
  if (plan.num_warps() > plan.tile.max_warps()) return std::nullopt;
  if (device.max_clusters[plan.cluster_size] == 0) return std::nullopt;

  // Half an SM leaves the other half to the next kernel. Only scattered x may need more.
  if (!lay_out_shared(plan, shape, device.shared_bytes_for(2)) &&
      (plan.x_path == XPath::kStreamed ||
       !lay_out_shared(plan, shape, device.block_shared_bytes))) {
    return std::nullopt;
  }
  // A third block on an SM would let two blocks of one kernel share it while another SM idles.
  plan.shared_bytes = std::max(plan.shared_bytes, device.shared_bytes_for(3) + 128);
  pace_loads(plan, shape);
  schedule_release(plan, shape, device);
  return plan;
}

}  // namespace onchip::cuda
