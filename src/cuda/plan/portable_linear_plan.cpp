#include "cuda/plan/portable_linear_plan.h"

#include <bit>

namespace onchip::cuda {

namespace tuning {
inline constexpr int kPortableBytesInFlight = 48 << 10;
inline constexpr int kPortableBandBlocks = 8;
}  // namespace tuning

namespace {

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
  // To be reordered, a token must fit in shared memory.
  const bool reorders =
      has_scratch && shape.k > 0 && shape.num_units <= device.block_shared_bytes / kUnitRowBytes;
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

}  // namespace

std::optional<PortableLinearPlan> complete_plan(const PortableLinearChoice& choice,
                                                const LinearShape& shape,
                                                const DeviceInfo& device) {
  PortableLinearPlan plan{choice};
  plan.team_warps = ceil_div(plan.block_tiles, plan.tile.row_tiles);
  if (plan.num_warps() * plan.sm_blocks > plan.tile.max_warps()) return std::nullopt;
  plan.num_tiles = shape.num_tiles;
  plan.num_units = shape.num_units;
  plan.num_turns = ceil_div(shape.num_units, plan.split.teams);
  plan.round_turns = ceil_div(plan.num_turns, plan.split.rounds);
  plan.num_columns = ceil_div(shape.num_tiles, plan.block_tiles);
  plan.band_blocks = static_cast<int>(
      std::min<int64_t>(ceil_div(shape.m, plan.tokens), tuning::kPortableBandBlocks));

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

  const int ring_room = scatters ? std::max(room / 2, kMinPortableStages * plan.stage_bytes) : room;
  plan.num_stages = std::min(plan.max_stages, std::min(ring_room, room) / plan.stage_bytes);
  if (plan.num_stages < kMinPortableStages) return std::nullopt;
  if (scatters && !place_window(plan, room - plan.num_stages * plan.stage_bytes)) {
    return std::nullopt;
  }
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
      const int most_tiles =
          std::min(choice.tile.max_warps() / split.teams * choice.tile.row_tiles, shape.num_tiles);
      for (choice.block_tiles = 1; choice.block_tiles <= most_tiles; ++choice.block_tiles) {
        for (choice.sm_blocks = 1; choice.sm_blocks <= 2; ++choice.sm_blocks) {
          const int turn_bytes = choice.block_tiles * split.teams * shape.record_bytes;
          choice.max_stages = std::clamp(
              1 + ceil_div(tuning::kPortableBytesInFlight / choice.sm_blocks, turn_bytes), 3,
              kMaxStages);
          if (const auto plan = complete_plan(choice, shape, device)) plans.push_back(*plan);
        }
      }
    }
  }
  return plans;
}

double estimate_us(const PortableLinearPlan& plan, const LinearShape& shape,
                   const DeviceInfo& device) {
  const int64_t num_blocks = plan.num_columns * ceil_div(shape.m, plan.tokens);
  const int64_t sm_load = ceil_div(num_blocks, device.num_sms);
  const auto together = static_cast<double>(std::min<int64_t>(sm_load, plan.sm_blocks));
  const double r = plan.tile.row_tiles, t = plan.tile.token_tiles;
  const double warp = (r * t * 60 + r * 80 + t * 16 + 40) / 1700.0;
  const double compute =
      std::max(warp * ceil_div<int>(plan.num_warps() * together, 4), warp * 1.3 + 0.1);
  const double w_bytes = together * plan.split.teams * plan.block_tiles * shape.record_bytes;
  const double intake = (w_bytes + together * plan.split.teams * plan.tokens * 256) / 60e3;
  const double latency = 0.8 / (plan.num_stages - 1);
  const double memory = w_bytes / plan.band_blocks *
                        std::min<double>(num_blocks / together, device.num_sms) /
                        (0.92 * device.bytes_per_us);
  return sm_load / together *
         (1.5 + plan.num_turns * (std::max({compute, intake, latency, memory}) +
                                  0.1 * (compute + intake + latency)));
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
