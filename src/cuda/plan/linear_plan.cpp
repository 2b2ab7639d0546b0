#include "cuda/plan/linear_plan.h"

#include "cuda/plan/tuning.h"

namespace onchip::cuda {
namespace {

// Shifts each token's row by four banks, so that ldmatrix reads eight rows at once.
constexpr int kRowPadding = 16;

void split_work(LinearPlan& plan, const LinearShape& shape) {
  plan.tile = {ceil_div(plan.tokens, kTileTokens), plan.row_tiles};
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

bool lay_out_shared(LinearPlan& plan, const LinearShape& shape, int budget_bytes) {
  const bool streamed = plan.x_path == XPath::kStreamed;
  const bool columns = plan.x_path == XPath::kColumns;
  const int x_units = streamed ? plan.teams : plan.block_units;
  plan.x_unit_bytes = columns ? kUnitSlots * kSlotColumnBytes : kUnitRowBytes;
  if (x_units > budget_bytes / plan.x_unit_bytes) return false;
  plan.x_pitch = x_units * plan.x_unit_bytes + kRowPadding;
  const int x_bytes = plan.x_pitch * (columns ? plan.tile.token_tiles : plan.tokens);

  const int weight_bytes = plan.teams * plan.block_tiles * shape.record_bytes;
  const int fixed_bytes = kBarrierBytes + (streamed ? 0 : x_bytes);
  const int num_steps = std::max(ceil_div(plan.block_units, plan.teams), 1);
  plan.stage_bytes = weight_bytes + (streamed ? x_bytes : 0);
  plan.num_stages =
      std::min({(budget_bytes - fixed_bytes) / plan.stage_bytes, num_steps, kMaxStages});
  if (plan.num_stages < std::min(num_steps, 2)) return false;
  const int ring_bytes = plan.num_stages * plan.stage_bytes;
  plan.x_offset = kBarrierBytes + (streamed ? weight_bytes : ring_bytes);

  plan.quad_lanes = std::min(ceil_div(plan.tokens, 2), 4);
  plan.fragment_bytes = plan.quad_lanes * 8 * 16;
  const int inbox_bytes = ceil_div(plan.block_tiles, plan.cluster_size) * plan.tile.token_tiles *
                          plan.num_parts * plan.fragment_bytes;
  const int loop_bytes = fixed_bytes + ring_bytes;
  plan.inbox_reuses = loop_bytes + inbox_bytes > budget_bytes;
  plan.inbox_offset = plan.inbox_reuses ? kBarrierBytes : loop_bytes;
  plan.shared_bytes = std::max(loop_bytes, plan.inbox_offset + inbox_bytes);
  return plan.shared_bytes <= budget_bytes;
}

void schedule_loads(LinearPlan& plan, const LinearShape& shape) {
  const int unit_bytes = plan.block_tiles * shape.record_bytes;
  plan.stages_in_flight = ceil_div(tuning::kBytesInFlight, plan.teams * unit_bytes);
  plan.prefetch_units = ceil_div(tuning::kPrefetchBytes, unit_bytes);
  plan.release_units = tuning::kReleaseBytes / unit_bytes +
                       static_cast<int>(tuning::kReleaseShare * plan.block_units);
  const bool fits_ring = plan.block_units <= plan.num_stages * plan.teams;
  plan.release = fits_ring ? Release::kAtStart : Release::kByProgress;
}

}  // namespace

std::optional<LinearPlan> complete_plan(const LinearChoice& choice, const LinearShape& shape,
                                        const DeviceInfo& device) {
  LinearPlan plan;
  static_cast<LinearChoice&>(plan) = choice;
  split_work(plan, shape);
  if (!plan.tile.serves(shape.run_length)) return std::nullopt;
  if (plan.num_consumers >= plan.tile.max_warps()) return std::nullopt;
  if (device.max_clusters[plan.cluster_size] == 0) return std::nullopt;

  // Half an SM leaves the other half to the next kernel. Only scattered x may need more.
  if (!lay_out_shared(plan, shape, device.shared_bytes_for(2)) &&
      (plan.x_path == XPath::kStreamed ||
       !lay_out_shared(plan, shape, device.block_shared_bytes))) {
    return std::nullopt;
  }
  // A third block on an SM would let two blocks of one kernel share it while another SM idles.
  plan.shared_bytes = std::max(plan.shared_bytes, device.shared_bytes_for(3) + 128);
  schedule_loads(plan, shape);
  return plan;
}

}  // namespace onchip::cuda
