// How one call of the large-batch linear kernel is laid out on the GPU.
#pragma once

#include <vector>

#include "cuda/plan/linear_plan.h"

namespace onchip::cuda {

inline constexpr int kFragmentBytes = 4 * kTileRows * kTileTokens;
inline constexpr int kAddedFragments = 4;  // side by side in a warp, where a cluster splits k
// A strip is the rows of w that a warpgroup multiplies at once: a tile for each warp.
inline constexpr int kStripRows = kGroupWarps * kTileRows;

// What one warp multiplies. It holds the sums, one product's results and a unit of weights.
struct GemmTile {
  int product_tokens = 0;
  int num_products = 1;  // on each run of weights
  int row_tiles = 1;
  int max_groups = 1;  // of consumers, as their registers allow; one more produces

  bool operator==(const GemmTile&) const = default;

  [[nodiscard]] constexpr int tokens() const { return product_tokens * num_products; }
  [[nodiscard]] constexpr int x_bytes() const { return tokens() * kUnitRowBytes; }
  [[nodiscard]] constexpr int strip_bytes() const { return 2 * tokens() * kStripRows; }
};

inline constexpr std::array<GemmTile, 7> kGemmTiles = {{{32, 1, 1, 4},
                                                        {48, 1, 1, 4},
                                                        {64, 1, 1, 4},
                                                        {96, 1, 1, 3},
                                                        {112, 1, 2, 2},
                                                        {64, 2, 1, 3},
                                                        {128, 1, 2, 2}}};

// The planner's free choices.
struct GemmChoice {
  GemmTile tile;
  int num_columns = 1;    // of patches; they deal out the strips
  int cluster_size = 1;   // its blocks split k
  bool stages_y = false;  // in shared memory, which it leaves while the next patch is multiplied
};

// The piece of y that a cluster computes at a time.
struct Patch {
  int first_tile = 0;
  int num_strips = 0;
  int first_token = 0;
};

// The rows of patches. They share the tokens evenly, since the copy engine is slow past x's end.
struct TokenRows {
  int count = 0;
  int tokens = 0;

  static constexpr TokenRows of(int m, int most_tokens) {
    const int count = ceil_div(m, most_tokens);
    return {count, ceil_div(m, count)};
  }
};

struct GemmPlan : GemmChoice {
  int tokens = 0;       // of a patch, at most
  int token_tiles = 0;  // that can hold any
  int strips = 0;       // of a wide column; the others have one fewer
  int num_wide = 0;
  int groups = 0;  // warpgroups, which take a patch's strips in turn
  // Two warpgroups take turns with the units of a third strip, which changes the order of its sums.
  bool shares_third = false;
  int num_tiles = 0;
  int num_units = 0;
  int block_units = 0;
  // If x cannot be streamed as it is: each token's size in the copy in scratch memory.
  int ordered_row_bytes = 0;

  int band_rows = 0;
  bool y_outgrows_cache = false;

  // Shared memory: the header, the ring, and staged y or the inbox. A stage is x, then records.
  int num_stages = 0;
  int stage_bytes = 0;
  int fill_depth = 0;         // stages of weights in flight, until the ring is full
  bool inbox_reuses = false;  // it lies over the ring
  int rank_fragments = 0;     // that each rank adds up
  int shared_bytes = 0;

  [[nodiscard]] constexpr int num_fragments(int num_strips) const {
    return num_strips * kGroupWarps * token_tiles;
  }

  [[nodiscard]] constexpr Range units_of(int rank) const {
    return share_of(rank, block_units, num_units);
  }

  [[nodiscard]] constexpr Range fragments_of(int rank, int num_strips) const {
    return share_of(rank, rank_fragments, num_fragments(num_strips));
  }

  // Wide patches come first, so that dealing them out in turn evens out the work. Each kind is
  // numbered down the columns of a band, so that those in progress share both operands in L2.
  [[nodiscard]] constexpr Patch patch_at(const TokenRows& rows, uint32_t index) const {
    const uint32_t num_rows = rows.count;
    const uint32_t band = band_rows;
    const bool wide = index < num_rows * num_wide;
    if (!wide) index -= num_rows * num_wide;
    const uint32_t columns = wide ? num_wide : num_columns - num_wide;
    const uint32_t first_row = num_rows > band ? index / (band * columns) * band : 0;
    const uint32_t height = std::min(band, num_rows - first_row);
    index -= first_row * columns;
    const uint32_t column = height > 1 ? index / height : index;
    const int width = wide ? strips : strips - 1;
    return {((wide ? 0 : num_wide * strips) + static_cast<int>(column) * width) * kGroupWarps,
            width, static_cast<int>(first_row + index - column * height) * rows.tokens};
  }
};

// `num_parts` of k, or any number if it is 0.
std::vector<GemmPlan> candidate_gemm_plans(const LinearShape& shape, int num_parts,
                                           const DeviceInfo& device);

double estimate_us(const GemmPlan& plan, const LinearShape& shape, const DeviceInfo& device);

}  // namespace onchip::cuda
