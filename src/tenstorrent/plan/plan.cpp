#include "tenstorrent/plan/plan.h"

#include <algorithm>

namespace onchip::tenstorrent {

int64_t Plan::l1_bytes() const {
  int64_t total = 0;
  for (uint32_t ring = 0; ring < kNumRings; ++ring) {
    total += int64_t{ring_tiles[ring]} * tile_bytes_of(ring);
  }
  return total;
}

void place_teams(Split& split, const Chip& chip) {
  split.teams_across = std::min(chip.cols / split.team_cols, split.num_heads);
  split.teams_down =
      std::min(chip.rows / split.team_rows, ceil_div(split.num_heads, split.teams_across));
}

int64_t work_of(const Split& split, int32_t num_sweeps) {
  const int64_t rounds = ceil_div(split.num_heads, split.teams_across * split.teams_down);
  return rounds * strips_per_core(split) * (int64_t{tiles_per_core(split)} * num_sweeps + 1);
}

std::optional<Plan> fit_bands(Split split, const Chip& chip,
                              const std::function<RingTiles(const Split&)>& rings_of) {
  const auto plan_with = [&](int32_t band_strips) {
    split.band_strips = band_strips;
    Plan plan{split, rings_of(split)};
    // Kernels are compiled for their set of rings, so with all of them one build serves every plan.
    for (int32_t& count : plan.ring_tiles) count = std::max(count, 1);
    return plan;
  };
  const int32_t num_strips = strips_per_core(split);
  int32_t tallest = 0;
  while (tallest < num_strips && plan_with(tallest + 1).l1_bytes() <= chip.l1_bytes) ++tallest;
  if (tallest == 0) return std::nullopt;
  return plan_with(ceil_div(num_strips, ceil_div(num_strips, tallest)));
}

}  // namespace onchip::tenstorrent
