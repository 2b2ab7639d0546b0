// How one call of the portable linear kernel is laid out on the GPU.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "cuda/plan/gemm_plan.h"
#include "cuda/plan/linear_plan.h"

namespace onchip::cuda {

inline constexpr int kMinPortableStages = 2;
inline constexpr int kMaxPortableStages = 3;  // more measured no faster

// What one warp multiplies.
struct PortableWarpTile {
  int token_tiles = 1;
  int row_tiles = 1;

  bool operator==(const PortableWarpTile&) const = default;

  [[nodiscard]] constexpr int tokens() const { return token_tiles * kTileTokens; }

  // On one SM. Its registers must hold two sets of sums.
  [[nodiscard]] constexpr int max_warps() const {
    return token_tiles > 4 ? 8 : token_tiles > 2 ? 12 : 16;
  }

  // So that none copies x for more than 16 tokens.
  [[nodiscard]] constexpr int min_team_warps() const { return ceil_div(token_tiles, 2); }

  // A large tile would spill with the many scales of short runs.
  [[nodiscard]] constexpr bool serves(int run_length) const { return tokens() <= run_length; }
};

inline constexpr std::array<PortableWarpTile, 6> kPortableWarpTiles = {
    {{1, 1}, {1, 2}, {2, 1}, {2, 2}, {4, 2}, {8, 2}}};

enum class XSource : int32_t {
  kInPlace,    // copied beside the weights, stage by stage
  kScratch,    // likewise, once another kernel has reordered it
  kScattered,  // put in order by each block, a window of k at a time; for one tile of tokens
};

// The order of a row's sums, and so its bits, depends on nothing else.
struct KSplit {
  int teams = 1;   // in each turn they take a unit each
  int rounds = 1;  // runs of turns with sums of their own, for more parts than a block has teams

  [[nodiscard]] constexpr int num_parts() const { return teams * rounds; }
};

// The planner's free choices.
struct PortableLinearChoice {
  XSource x_source = XSource::kInPlace;
  PortableWarpTile tile;
  int tokens = 0;  // for each block
  int block_tiles = 0;
  KSplit split{};
  int sm_blocks = 1;  // that share an SM
  int num_stages = kMinPortableStages;
};

struct PortableLinearPlan : PortableLinearChoice {
  int team_warps = 0;
  int num_tiles = 0;
  int num_units = 0;
  int num_turns = 0;
  int round_turns = 0;

  // Blocks are numbered down a band of so many blocks of tokens, column after column, so that those
  // that run together share weights and x in L2.
  int num_columns = 0;
  int band_blocks = 0;

  // Shared memory: the window of x, the ring as [stage][team][x, records], the inbox of partial
  // sums. With one round the inbox lies over the others.
  int window_turns = 0;
  int window_pitch = 0;  // between tokens
  int ring_offset = 0;
  int x_bytes = 0;
  int team_bytes = 0;
  int stage_bytes = 0;
  int inbox_offset = 0;
  int shared_bytes = 0;

  [[nodiscard]] constexpr int num_warps() const { return team_warps * split.teams; }
  [[nodiscard]] constexpr int num_bands(int m) const { return ceil_div(m, band_blocks * tokens); }
  [[nodiscard]] constexpr int inbox_bytes() const {
    return team_warps * tile.row_tiles * tile.token_tiles * split.num_parts() * kFragmentBytes;
  }

  [[nodiscard]] constexpr Range tiles_of(int column) const {
    return {column * block_tiles, std::min(int{block_tiles}, num_tiles - column * block_tiles)};
  }

  // Of the block at `place` in its band; empty or less past the last of `m`.
  [[nodiscard]] constexpr Range tokens_of(int band, int place, int m) const {
    const int begin = (band * band_blocks + place) * tokens;
    return {begin, std::min(int{tokens}, m - begin)};
  }
};

// What the caller has fixed; 0 leaves it free.
struct PortableLimits {
  int num_parts = 0;
  int teams = 0;
  bool has_scratch = true;

  auto operator<=>(const PortableLimits&) const = default;
};

// Batch invariance splits k as the planner would for this shape.
constexpr LinearShape invariant_shape(LinearShape shape) {
  shape.m = kMaxBlockTokens;
  shape.streamable = true;
  return shape;
}

// Nothing if the choice exceeds the device's limits.
std::optional<PortableLinearPlan> complete_plan(const PortableLinearChoice& choice,
                                                const LinearShape& shape, const DeviceInfo& device);

// Empty only for a number of parts other than 1 to 16, 32 or 64.
std::vector<PortableLinearPlan> candidate_portable_plans(const LinearShape& shape,
                                                         const PortableLimits& limits,
                                                         const DeviceInfo& device);

double estimate_us(const PortableLinearPlan& plan, const LinearShape& shape,
                   const DeviceInfo& device);

// The candidate that is expected to be fastest.
std::optional<PortableLinearPlan> plan_portable_linear(const LinearShape& shape,
                                                       const PortableLimits& limits,
                                                       const DeviceInfo& device);

}  // namespace onchip::cuda
