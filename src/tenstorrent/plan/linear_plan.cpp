#include "tenstorrent/plan/linear_plan.h"

#include <algorithm>

#include "tenstorrent/kernels/linear_job.h"

namespace onchip::tenstorrent {
namespace {

// Teams are as tall as the grid, and those side by side share N.
Split split_of(const LinearShape& shape, int32_t split_k, const Chip& chip) {
  const int32_t num_tiles = tiles_of(shape.n);
  Split split{};
  split.num_key_tiles = shape.num_blocks;
  split.dim_tiles = kBlockTiles;
  split.team_cols = std::min(split_k, shape.num_blocks);
  split.team_rows = std::min(chip.rows, num_tiles);
  split.heads_per_key_head =
      std::min(chip.cols / split.team_cols, ceil_div(num_tiles, split.team_rows));
  split.num_strips = std::max(ceil_div(num_tiles, split.heads_per_key_head), split.team_rows);
  split.num_heads = tiles_of(shape.m) * split.heads_per_key_head;
  place_teams(split, chip);
  return split;
}

int32_t best_split_k(LinearShape shape, const Chip& chip) {
  shape.m = 1;
  int32_t best = 1;
  for (int32_t split_k = 2; split_k <= chip.cols; ++split_k) {
    if (work_of(split_of(shape, split_k, chip)) < work_of(split_of(shape, best, chip)))
      best = split_k;
  }
  return best;
}

RingTiles rings_of(const Split& split) {
  RingTiles tiles{};
  tiles[kKeyRing] = kTwoBatches * kBlockTiles;
  tiles[kBlockRing] = kTwoBatches;
  tiles[kWeightRing] = kBatchTiles * kBlockTiles;
  tiles[kPartialRing] = tiles[kOutboxRing] = split.band_strips;
  tiles[kInboxRing] = tiles[kSumRing] = 2;
  return tiles;
}

}  // namespace

std::optional<Plan> plan_linear(const LinearShape& shape, int32_t split_k, const Chip& chip) {
  if (split_k == 0) split_k = best_split_k(shape, chip);
  return fit_bands(split_of(shape, split_k, chip), chip, rings_of);
}

}  // namespace onchip::tenstorrent
