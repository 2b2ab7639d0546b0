// Shape and chip in; teams, bands and each core's L1 budget out.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "tenstorrent/kernels/job.h"
#include "tenstorrent/plan/chip.h"

namespace onchip::tenstorrent {

struct ScoresShape {
  int64_t num_heads = 1;
  int64_t num_queries = 0;
  int64_t num_keys = 0;
  int64_t head_dim = 0;  // 0 for softmax
  bool masked = false;
};

// Without `causal` all rows are alike, so any core can take any 32 of them as a head.
ScoresShape softmax_shape(int64_t num_rows, int64_t num_cols);

struct Plan {
  Split split;
  std::array<int32_t, kNumRings> ring_tiles;

  [[nodiscard]] int32_t grid_cols() const { return split.teams_across * split.team_cols; }
  [[nodiscard]] int32_t grid_rows() const { return split.teams_down * split.team_rows; }
  [[nodiscard]] int32_t num_bands() const;  // of each head
  [[nodiscard]] int64_t l1_bytes() const;
};

constexpr int32_t tile_bytes_of(uint32_t ring) {
  return is_float32(ring) ? kWideTileBytes : kTileBytes;
}

// None if L1 cannot take even one strip. The shape is not empty, and its sizes fit 31 bits.
std::optional<Plan> plan_scores(const ScoresShape& shape, const Chip& chip);

// The longest self-attention of one head whose exponentials stay in L1.
struct Capacity {
  int64_t at_once;
  int64_t in_bands;
};
Capacity capacity_of(const Chip& chip, int64_t head_dim);

}  // namespace onchip::tenstorrent
