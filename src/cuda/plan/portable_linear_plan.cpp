#include "cuda/plan/portable_linear_plan.h"

#include <bit>

#include "cuda/plan/cost_model.h"
#include "cuda/plan/tuning.h"

namespace onchip::cuda {
namespace {

namespace cost = tuning::portable_cost;

constexpr int kMaxTeams = 16;
constexpr int kMaxParts = 64;

std::vector<KSplit> splits_for(const LinearShape& shape, const PortableLimits& limits) {
  const int num_parts = limits.num_parts;
  const bool is_power = std::has_single_bit(static_cast<unsigned>(num_parts));
  if (num_parts > (is_power ? kMaxParts : kMaxTeams)) return {};
  std::vector<KSplit> splits;
  for (int teams = 1; teams <= kMaxTeams; ++teams) {
    if (limits.teams != 0 && teams != limits.teams) continue;
    if (num_parts == 0 ? teams <= std::max(shape.num_units, 1) : num_parts % teams == 0) {
      splits.push_back({teams, std::max(num_parts / teams, 1)});
    }
  }
  return splits;
}

// Choices of which only the source of x, the tile and the tokens are made.
std::vector<PortableLinearChoice> batches_for(const LinearShape& shape, bool has_scratch,
                                              const DeviceInfo& device) {
  const bool reorders = has_scratch && can_reorder(shape, device);
  std::vector<PortableLinearChoice> batches;
  for (const PortableWarpTile& tile : kPortableWarpTiles) {
    if (!tile.serves(shape.run_length)) continue;
    if (tile.token_tiles > 1 && shape.m <= tile.tokens() / 2) continue;
    const auto tokens = static_cast<int>(std::min<int64_t>(shape.m, tile.tokens()));
    if (shape.streamable || reorders) {
      batches.push_back({shape.streamable ? XSource::kInPlace : XSource::kScratch, tile, tokens});
    }
    if (shape.streamable || tile.token_tiles > 1) continue;
    // Fewer tokens get a longer window.
    for (int fewer = tokens; fewer > 0; fewer /= 2) {
      batches.push_back({XSource::kScattered, tile, fewer});
    }
  }
  return batches;
}

// Gives the window what the ring leaves of `room`, and returns whether it holds a turn.
bool place_window(PortableLinearPlan& plan, int room) {
  const int turn_bytes = plan.split.teams * kUnitRowBytes;
  // The padding spreads the tokens over the banks.
  const int most_turns = ((room - kChunkBytes) / plan.tokens - kVectorBytes) / turn_bytes;
  plan.window_turns = std::min(most_turns, std::max(plan.num_turns, 1));
  plan.window_pitch = plan.window_turns * turn_bytes + kVectorBytes;
  plan.ring_offset = round_up(plan.tokens * plan.window_pitch, kChunkBytes);
  return most_turns > 0;
}

// A block takes 16 barriers, and an SM with 100 KB of shared memory may have only 24.
int most_sm_blocks(const DeviceInfo& device) { return device.sm_shared_bytes > 100 << 10 ? 2 : 1; }

// Adds every way to complete a choice whose batch and split are made.
void add_plans(const LinearShape& shape, const DeviceInfo& device, PortableLinearChoice choice,
               std::vector<PortableLinearPlan>& plans) {
  const int most_tiles = std::min(
      choice.tile.max_warps() / choice.split.teams * choice.tile.row_tiles, shape.num_tiles);
  for (choice.block_tiles = 1; choice.block_tiles <= most_tiles; ++choice.block_tiles) {
    for (choice.sm_blocks = 1; choice.sm_blocks <= most_sm_blocks(device); ++choice.sm_blocks) {
      for (const int num_stages : {kMinPortableStages, kMaxPortableStages}) {
        choice.num_stages = num_stages;
        if (const auto plan = complete_plan(choice, shape, device)) plans.push_back(*plan);
      }
    }
  }
}

// One turn of `num_blocks` blocks that share an SM: its instructions or its loads set the time.
double turn_us(const PortableLinearPlan& plan, const LinearShape& shape, int num_blocks) {
  const double runs = 1.0 * kUnitSlots / shape.run_length;
  const double tile_us = cost::kRowTile + runs * cost::kRun +
                         plan.tile.token_tiles * (cost::kFragment + runs * cost::kFragmentRun);
  const double warp_us = cost::kTurn + plan.tile.row_tiles * tile_us;
  // While one team waits for its last warp, only other teams can work.
  const double busy_us = warp_us * ceil_div(num_blocks * plan.num_warps(), kSmSchedulers) +
                         cost::kSync / (num_blocks * plan.split.teams);
  const int x_bytes = plan.x_source == XSource::kScattered ? 0 : plan.tokens * kUnitRowBytes;
  const int bytes =
      num_blocks * plan.split.teams * (plan.block_tiles * shape.record_bytes + x_bytes);
  return overlapped(overlapped(busy_us, warp_us + cost::kTurnLatency),
                    overlapped(cost::kByte * bytes, cost::kFetch / (plan.num_stages - 1)));
}

// What those blocks do outside their turns.
double edges_us(const PortableLinearPlan& plan, int num_blocks) {
  const int num_warps = plan.num_warps();
  const double us = cost::kWarp * num_warps + cost::kFill * (plan.num_stages - 1) +
                    cost::kStore * ceil_div(plan.block_tiles * plan.tile.token_tiles, num_warps);
  if (plan.x_source != XSource::kScattered) return us;
  // Each window reads the whole map and all of the tokens.
  const double unit_us = cost::kScatterUnit * num_blocks + cost::kScatterLatency / num_warps;
  return us + ceil_div(plan.num_turns, plan.window_turns) *
                  (cost::kWindow + unit_us * plan.num_units * (1 + plan.tokens));
}

double reorder_us(const LinearShape& shape, const DeviceInfo& device) {
  const double bytes = 2.0 * static_cast<double>(shape.m) * kUnitRowBytes;  // read and written
  return cost::kReorder + shape.num_units * (cost::kReorderUnit + bytes / device.bytes_per_us);
}

}  // namespace

std::optional<PortableLinearPlan> complete_plan(const PortableLinearChoice& choice,
                                                const LinearShape& shape,
                                                const DeviceInfo& device) {
  PortableLinearPlan plan{choice};
  plan.team_warps = ceil_div(plan.block_tiles, plan.tile.row_tiles);
  if (plan.team_warps < plan.tile.min_team_warps()) return std::nullopt;
  if (plan.num_warps() * plan.sm_blocks > plan.tile.max_warps()) return std::nullopt;
  plan.num_tiles = shape.num_tiles;
  plan.num_units = shape.num_units;
  plan.num_turns = ceil_div(shape.num_units, plan.split.teams);
  plan.round_turns = ceil_div(plan.num_turns, plan.split.rounds);
  plan.num_columns = ceil_div(shape.num_tiles, plan.block_tiles);
  // Equal bands, since blocks without tokens upset the placement of the others.
  const int64_t num_rows = ceil_div(shape.m, plan.tokens);
  plan.band_blocks =
      static_cast<int>(ceil_div(num_rows, ceil_div(num_rows, tuning::kPortableBandBlocks)));

  const bool scatters = plan.x_source == XSource::kScattered;
  const int x_rows = plan.tile.token_tiles > 1 ? plan.tile.tokens() : plan.tokens;
  plan.x_bytes = scatters ? 0 : x_rows * kUnitRowBytes;
  plan.team_bytes = round_up(
      plan.x_bytes + plan.team_warps * plan.tile.row_tiles * shape.record_bytes, kChunkBytes);
  plan.stage_bytes = plan.split.teams * plan.team_bytes;
  // The whole share, so that no SM gets more blocks while another has fewer.
  plan.shared_bytes = std::min(device.shared_bytes_for(plan.sm_blocks), device.block_shared_bytes) /
                      kSwizzleBytes * kSwizzleBytes;
  if (plan.inbox_bytes() > plan.shared_bytes) return std::nullopt;
  const int room = plan.shared_bytes - (plan.split.rounds > 1 ? plan.inbox_bytes() : 0);
  plan.inbox_offset = plan.split.rounds > 1 ? room : 0;

  const int spare = room - plan.num_stages * plan.stage_bytes;
  if (spare < 0 || (scatters && !place_window(plan, spare))) return std::nullopt;
  return plan;
}

std::vector<PortableLinearPlan> candidate_portable_plans(const LinearShape& shape,
                                                         const PortableLimits& limits,
                                                         const DeviceInfo& device) {
  std::vector<PortableLinearPlan> plans;
  const std::vector<KSplit> splits = splits_for(shape, limits);
  for (PortableLinearChoice choice : batches_for(shape, limits.has_scratch, device)) {
    for (const KSplit& split : splits) {
      choice.split = split;
      add_plans(shape, device, choice, plans);
    }
  }
  return plans;
}

double estimate_us(const PortableLinearPlan& plan, const LinearShape& shape,
                   const DeviceInfo& device) {
  // The busiest SM runs full waves of blocks, and perhaps one block alone.
  const int64_t num_blocks = plan.num_columns * ceil_div(shape.m, plan.tokens);
  const int64_t sm_load = ceil_div(num_blocks, device.num_sms);
  const int64_t num_waves = sm_load / plan.sm_blocks;
  const auto in_all = [&](const auto& wave_us) {
    return static_cast<double>(num_waves) * wave_us(plan.sm_blocks) +
           (sm_load % plan.sm_blocks == 0 ? 0 : wave_us(1));
  };
  const double loop_us = plan.num_turns * in_all([&](int n) { return turn_us(plan, shape, n); });
  const double memory_us = plan.num_bands(static_cast<int>(shape.m)) * read_us(shape, device);
  return (plan.x_source == XSource::kScratch ? reorder_us(shape, device) : 0) + cost::kLaunch +
         in_all([&](int n) { return edges_us(plan, n); }) + overlapped(loop_us, memory_us);
}

std::optional<PortableLinearPlan> plan_portable_linear(const LinearShape& shape,
                                                       const PortableLimits& limits,
                                                       const DeviceInfo& device) {
  const std::vector<PortableLinearPlan> plans = candidate_portable_plans(shape, limits, device);
  if (plans.empty()) return std::nullopt;
  return std::ranges::min(plans, {},
                          [&](const auto& plan) { return estimate_us(plan, shape, device); });
}

}  // namespace onchip::cuda
