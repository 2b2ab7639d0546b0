// How one call of the large-batch linear kernel is laid out on the GPU.
#pragma once

#include <vector>

#include "cuda/plan/linear_plan.h"

namespace onchip::cuda {

inline constexpr int kFragmentBytes = 4 * kTileRows * kTileTokens;

// What one warp multiplies. It holds the sums, one product's results and a unit of weights.
struct GemmTile {
  int product_tokens = 0;
  int num_products = 1;  // on each run of weights
  int row_tiles = 1;
  int max_groups = 1;  // of consumers, as their registers allow; one more produces

  bool operator==(const GemmTile&) const = default;

  [[nodiscard]] constexpr int tokens() const { return product_tokens * num_products; }
  [[nodiscard]] constexpr int num_fragments() const { return row_tiles * tokens() / kTileTokens; }
  [[nodiscard]] constexpr int x_bytes() const { return tokens() * kUnitRowBytes; }
};

inline constexpr std::array<GemmTile, 6> kGemmTiles = {
    {{32, 1, 1, 4}, {64, 1, 1, 4}, {96, 1, 1, 3}, {64, 2, 1, 3}, {128, 1, 1, 2}, {128, 1, 2, 2}}};

// The planner's free choices.
struct GemmChoice {
  GemmTile tile;
  int groups = 1;        // warpgroups that split a patch's rows
  int cluster_size = 1;  // its blocks split k
};

struct GemmPlan : GemmChoice {
  int tokens = 0;  // of a patch
  int block_tiles = 0;
  int num_tiles = 0;
  int num_units = 0;
  int num_columns = 0;  // of patches, along n
  // If x cannot be streamed as it is: each token's size in the copy in scratch memory.
  int ordered_row_bytes = 0;

  // Shared memory: the header and the ring, over which the inbox lies. A stage is x, then records.
  int num_stages = 0;
  int stage_bytes = 0;
  int rank_fragments = 0;  // that each rank adds up
  int shared_bytes = 0;

  [[nodiscard]] constexpr int num_fragments() const {
    return groups * kGroupWarps * tile.num_fragments();
  }

  [[nodiscard]] constexpr Range units_of(int rank) const {
    const int begin = rank * num_units / cluster_size;
    return {begin, (rank + 1) * num_units / cluster_size - begin};
  }

  [[nodiscard]] constexpr Range fragments_of(int rank) const {
    const int begin = std::min(rank * rank_fragments, num_fragments());
    return {begin, std::min(int{rank_fragments}, num_fragments() - begin)};
  }
};

// The piece of y that a cluster computes at a time.
struct Patch {
  int first_tile = 0;
  int first_token = 0;
};

// Patches are numbered down the columns of a band, so that those in progress share both operands
// in the L2 cache.
constexpr Patch patch_at(const GemmPlan& plan, int num_rows, int index) {
  constexpr int kBandRows = 8;
  const int first_row = index / (kBandRows * plan.num_columns) * kBandRows;
  const int height = std::min(int{kBandRows}, num_rows - first_row);
  const int within = index - first_row * plan.num_columns;
  return {within / height * plan.block_tiles, (first_row + within % height) * plan.tokens};
}

// `num_parts` of k, or any number if it is 0.
std::vector<GemmPlan> candidate_gemm_plans(const LinearShape& shape, int num_parts,
                                           const DeviceInfo& device);

double estimate_us(const GemmPlan& plan, const LinearShape& shape, const DeviceInfo& device);

// The best candidate, unless the small-batch kernel is expected to beat it.
std::optional<GemmPlan> plan_gemm_if_faster(const LinearShape& shape, int num_parts,
                                            const DeviceInfo& device);

}  // namespace onchip::cuda
