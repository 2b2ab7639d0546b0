// What the planners share: teams on the grid, bands, and each core's L1 budget.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>

#include "core/math.h"
#include "tenstorrent/kernels/job.h"
#include "tenstorrent/plan/chip.h"

namespace onchip::tenstorrent {

using RingTiles = std::array<int32_t, kNumRings>;

inline constexpr int32_t kTwoBatches = 2 * kBatchTiles;  // one moves while the other is in use

constexpr int32_t tiles_of(int64_t size) { return static_cast<int32_t>(ceil_div(size, kTileSide)); }
constexpr int32_t tile_bytes_of(uint32_t ring) {
  return is_float32(ring) ? kWideTileBytes : kTileBytes;
}
constexpr int32_t strips_per_core(const Split& split) {
  return ceil_div(split.num_strips, split.team_rows);
}
constexpr int32_t tiles_per_core(const Split& split) {
  return ceil_div(split.num_key_tiles, split.team_cols);
}

struct Plan {
  Split split;
  RingTiles ring_tiles;

  [[nodiscard]] int32_t grid_cols() const { return split.teams_across * split.team_cols; }
  [[nodiscard]] int32_t grid_rows() const { return split.teams_down * split.team_rows; }
  // Of each head.
  [[nodiscard]] int32_t num_bands() const {
    return ceil_div(strips_per_core(split), split.band_strips);
  }
  [[nodiscard]] int64_t l1_bytes() const;
};

// Sets as many teams as the grid and the heads allow.
void place_teams(Split& split, const Chip& chip);

// The tiles that the busiest core works on. No chip has been timed, so the planners compare this
// count, in which a strip's exchange is taken as one tile.
int64_t work_of(const Split& split, int32_t num_sweeps = 1);

// The fewest bands that fit, of equal height; none if L1 cannot take even one strip.
std::optional<Plan> fit_bands(Split split, const Chip& chip,
                              const std::function<RingTiles(const Split&)>& rings_of);

}  // namespace onchip::tenstorrent
