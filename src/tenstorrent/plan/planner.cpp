#include "tenstorrent/plan/planner.h"

#include <algorithm>
#include <tuple>

#include "core/math.h"
#include "tenstorrent/plan/traffic.h"

namespace onchip::tenstorrent {
namespace {

int32_t tiles_of(int64_t size) { return static_cast<int32_t>(ceil_div(size, kTileSide)); }
int32_t strips_per_core(const Split& split) { return ceil_div(split.num_strips, split.team_rows); }
int32_t tiles_per_core(const Split& split) {
  return ceil_div(split.num_key_tiles, split.team_cols);
}

Plan with_rings(const Split& split, bool masked) {
  constexpr int32_t kTwoBatches = 2 * kBatchTiles;  // one moves while the other is in use
  const int32_t held_strips = split.holds != 0 ? split.band_strips : 0;
  Plan plan{split, {}};
  auto& tiles = plan.ring_tiles;
  tiles[kQueryRing] = split.band_strips * split.dim_tiles;
  tiles[kKeyRing] = kTwoBatches * split.dim_tiles;
  tiles[kInputRing] = split.dim_tiles == 0 ? kTwoBatches : 0;
  tiles[kMaskRing] = masked ? kTwoBatches : 0;
  tiles[kOutputRing] = kTwoBatches;
  tiles[kWeightRing] = held_strips * tiles_per_core(split);
  tiles[kHistoryRing] = held_strips * ceil_div(tiles_per_core(split), kBatchTiles);
  tiles[kStatsRing] = tiles[kOutboxRing] = tiles[kInboxRing] = split.band_strips;
  // Kernels are compiled for their set of rings, so with all of them one build serves every plan.
  for (int32_t& count : tiles) count = std::max(count, 1);
  return plan;
}

// Holds the exponentials if one strip's fit, and takes the fewest bands, of equal height.
std::optional<Plan> fit_bands(Split split, bool masked, const Chip& chip) {
  const auto fits = [&](int32_t band_strips) {
    split.band_strips = band_strips;
    return with_rings(split, masked).l1_bytes() <= chip.l1_bytes;
  };
  split.holds = 1;
  if (!fits(1)) split.holds = 0;
  const int32_t num_strips = strips_per_core(split);
  int32_t tallest = 0;
  while (tallest < num_strips && fits(tallest + 1)) ++tallest;
  if (tallest == 0) return std::nullopt;
  split.band_strips = ceil_div(num_strips, ceil_div(num_strips, tallest));
  return with_rings(split, masked);
}

// The tiles that the busiest core scores. No chip has been timed, so this is a count: merging a
// strip's statistics is taken as one tile more.
int64_t work_of(const Split& split) {
  const int64_t rounds = ceil_div(split.num_heads, split.teams_across * split.teams_down);
  return rounds * strips_per_core(split) * (int64_t{tiles_per_core(split)} * num_sweeps(split) + 1);
}

template <class Fits>
int64_t longest(Fits fits) {
  int64_t tokens = 0;
  for (int64_t step = int64_t{1} << 20; step >= kTileSide; step /= 2) {
    if (fits(tokens + step)) tokens += step;
  }
  return tokens;
}

}  // namespace

ScoresShape softmax_shape(int64_t num_rows, int64_t num_cols) {
  return {
      .num_heads = ceil_div(num_rows, kTileSide), .num_queries = kTileSide, .num_keys = num_cols};
}

int32_t Plan::num_bands() const { return ceil_div(strips_per_core(split), split.band_strips); }

int64_t Plan::l1_bytes() const {
  int64_t total = 0;
  for (uint32_t ring = 0; ring < kNumRings; ++ring) {
    total += int64_t{ring_tiles[ring]} * tile_bytes_of(ring);
  }
  return total;
}

std::optional<Plan> plan_scores(const ScoresShape& shape, const Chip& chip) {
  Split split{};
  split.num_heads = static_cast<int32_t>(shape.num_heads);
  split.num_strips = tiles_of(shape.num_queries);
  split.num_key_tiles = tiles_of(shape.num_keys);
  split.dim_tiles = tiles_of(shape.head_dim);
  const auto cost = [](const Plan& plan) {
    return std::tuple(work_of(plan.split), traffic_of(plan).noc_bytes);
  };
  std::optional<Plan> best;
  for (int32_t rows = 1; rows <= std::min(chip.rows, split.num_strips); ++rows) {
    for (int32_t cols = 1; cols <= std::min(chip.cols, split.num_key_tiles); ++cols) {
      split.team_rows = rows;
      split.team_cols = cols;
      split.teams_across = std::min(chip.cols / cols, split.num_heads);
      split.teams_down = std::min(chip.rows / rows, ceil_div(split.num_heads, split.teams_across));
      const std::optional<Plan> plan = fit_bands(split, shape.masked, chip);
      if (plan && (!best || cost(*plan) < cost(*best))) best = plan;
    }
  }
  return best;
}

Capacity capacity_of(const Chip& chip, int64_t head_dim) {
  const auto longest_in = [&](int32_t max_bands) {
    return longest([&](int64_t tokens) {
      const auto plan =
          plan_scores({.num_queries = tokens, .num_keys = tokens, .head_dim = head_dim}, chip);
      return plan && plan->split.holds != 0 && plan->num_bands() <= max_bands;
    });
  };
  return {.at_once = longest_in(1), .in_bands = longest_in(INT32_MAX)};
}

}  // namespace onchip::tenstorrent
