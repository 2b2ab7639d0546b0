#include "tenstorrent/plan/scores_plan.h"

#include <algorithm>
#include <tuple>

#include "tenstorrent/plan/traffic.h"

namespace onchip::tenstorrent {
namespace {

RingTiles rings_of(const Split& split, bool masked) {
  const int32_t held_strips = split.holds != 0 ? split.band_strips : 0;
  RingTiles tiles{};
  tiles[kQueryRing] = split.band_strips * split.dim_tiles;
  tiles[kKeyRing] = kTwoBatches * split.dim_tiles;
  tiles[kInputRing] = split.dim_tiles == 0 ? kTwoBatches : 0;
  tiles[kMaskRing] = masked ? kTwoBatches : 0;
  tiles[kOutputRing] = kTwoBatches;
  tiles[kWeightRing] = held_strips * tiles_per_core(split);
  tiles[kHistoryRing] = held_strips * ceil_div(tiles_per_core(split), kBatchTiles);
  tiles[kStatsRing] = tiles[kOutboxRing] = tiles[kInboxRing] = split.band_strips;
  return tiles;
}

// Holds the exponentials if those of one strip fit.
std::optional<Plan> fit(Split split, bool masked, const Chip& chip) {
  const auto rings = [&](const Split& each) { return rings_of(each, masked); };
  split.holds = 1;
  if (std::optional<Plan> held = fit_bands(split, chip, rings)) return held;
  split.holds = 0;
  return fit_bands(split, chip, rings);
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

std::optional<Plan> plan_scores(const ScoresShape& shape, const Chip& chip) {
  Split split{};
  split.num_heads = static_cast<int32_t>(shape.num_heads);
  split.heads_per_key_head = static_cast<int32_t>(shape.heads_per_key_head);
  split.num_strips = tiles_of(shape.num_queries);
  split.num_key_tiles = tiles_of(shape.num_keys);
  split.dim_tiles = tiles_of(shape.head_dim);
  const auto cost = [](const Plan& plan) {
    return std::tuple(work_of(plan.split, num_sweeps(plan.split)), traffic_of(plan).noc_bytes);
  };
  std::optional<Plan> best;
  for (int32_t rows = 1; rows <= std::min(chip.rows, split.num_strips); ++rows) {
    for (int32_t cols = 1; cols <= std::min(chip.cols, split.num_key_tiles); ++cols) {
      split.team_rows = rows;
      split.team_cols = cols;
      place_teams(split, chip);
      const std::optional<Plan> plan = fit(split, shape.masked, chip);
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
