// How one call of the small-batch linear kernel is laid out on the GPU.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "cuda/layout/packed_layout.h"
#include "cuda/plan/device_info.h"

namespace onchip::cuda {

inline constexpr int kTileTokens = 8;
inline constexpr int kMaxBlockTokens = 2 * kTileTokens;
inline constexpr int kMaxStages = 8;
inline constexpr int kUnitRowBytes = 2 * kUnitSlots;  // one token's x for one unit
inline constexpr int kSlotColumnBytes = 2 * kTileTokens;

inline constexpr int kUnitChunks = kUnitSlots / kChunkInputs;
inline constexpr int kHeaderBytes = kSwizzleBytes;         // holds the barriers
inline constexpr int kSquaresBytes = 8 * kMaxBlockTokens;  // of one block

// What one warp multiplies.
struct WarpTile {
  int token_tiles = 1;
  int row_tiles = 1;

  bool operator==(const WarpTile&) const = default;

  // Two blocks must fit in an SM's registers: 96 to a thread for 16 tokens, 80 for 8.
  [[nodiscard]] constexpr int max_warps() const { return token_tiles > 1 ? 10 : 12; }

  // The largest tile would spill with a scale for every step.
  [[nodiscard]] constexpr bool serves(int run_length) const {
    return token_tiles * row_tiles < 4 || run_length > kStepSlots;
  }
};

inline constexpr std::array<WarpTile, 4> kWarpTiles = {{{1, 1}, {1, 2}, {2, 1}, {2, 2}}};

enum class XPath : int32_t {
  kStreamed,  // copied beside the weights, stage by stage
  kRows,      // scattered once into [token][slot]; every block reads all of x
  kColumns,   // scattered once into [slot][token]; the cluster reads x once and exchanges it
};

struct LinearShape {
  int64_t m = 0;
  int64_t k = 0;
  int num_tiles = 0;
  int num_units = 0;
  int run_length = 0;
  int record_bytes = 0;
  bool streamable = true;  // x is in slot order and aligned for bulk copies
  bool norms = false;      // x, which is streamable; see linear/norm.cuh

  auto operator<=>(const LinearShape&) const = default;
};

// The planner's free choices.
struct LinearChoice {
  XPath x_path = XPath::kStreamed;
  int tokens = 0;        // for each block
  int row_tiles = 1;     // for each warp
  int num_clusters = 0;  // they split n
  int cluster_size = 1;  // its blocks split k
  int teams = 1;         // warps that share units; a block's teams split k again
};

struct Range {
  int begin = 0;
  int size = 0;
};

// Share `index` of `total`, when each but the last ones has `size`.
constexpr Range share_of(int index, int size, int total) {
  const int begin = std::min(index * size, total);
  return {begin, std::min(size, total - begin)};
}

// When the next kernel may start; see linear/handover.cuh.
enum class Release : int32_t { kAtStart, kByClock, kAtEnd };

struct LinearPlan : LinearChoice {
  WarpTile tile;
  int team_warps = 0;
  int num_consumers = 0;
  bool norms = false;
  int num_parts = 0;  // of k
  int num_tiles = 0;
  int num_units = 0;
  int block_tiles = 0;
  int block_units = 0;
  int even_tiles = 0;   // every cluster owns this many,
  int spare_tiles = 0;  // and this many clusters own one more

  // Shared memory: the header, x, the ring of weights, the inbox of partial sums; then the
  // norm's weights and its inbox.
  int num_stages = 0;
  int x_unit_bytes = 0;   // between units
  int x_stage_bytes = 0;  // if streamed
  int x_pitch = 0;        // if scattered: between tokens, or for kColumns between tiles of them
  int ring_offset = 0;
  int stage_bytes = 0;
  int inbox_offset = 0;
  int quad_lanes = 0;         // lanes of a quad whose tokens exist
  int fragment_bytes = 0;     // one part's sums for one tile of rows and tokens
  bool inbox_reuses = false;  // it lies over the ring and x
  int norm_offset = 0;
  int squares_offset = 0;
  int shared_bytes = 0;

  // Stages in flight, and units read into L2 past the ring.
  int fill_depth = 0;
  int refill_depth = 0;
  int prefetch_units = 0;

  // With kByClock: when to release and when a block may end, from the preceding kernel's end.
  Release release = Release::kAtEnd;
  uint32_t release_ns = 0;
  uint32_t hold_ns = 0;

  // The consumers, the producer, and one that measures x for the norm.
  [[nodiscard]] constexpr int num_warps() const { return num_consumers + (norms ? 2 : 1); }

  // The tiles that a cluster writes.
  [[nodiscard]] constexpr Range owned_tiles(int cluster) const {
    return {cluster * even_tiles + (cluster < spare_tiles ? cluster : spare_tiles),
            even_tiles + (cluster < spare_tiles ? 1 : 0)};
  }

  // Every cluster computes block_tiles tiles, some of them a neighbour's, so that all take equally
  // long: an SM that fell idle early would be handed two blocks of the next kernel.
  [[nodiscard]] constexpr int first_loaded_tile(int cluster) const {
    return std::min(owned_tiles(cluster).begin, num_tiles - block_tiles);
  }

  [[nodiscard]] constexpr Range units_of(int rank) const {
    return share_of(rank, block_units, num_units);
  }
};

// To be reordered, a token must fit in shared memory.
constexpr bool can_reorder(const LinearShape& shape, const DeviceInfo& device) {
  return shape.k > 0 && shape.num_units * kUnitRowBytes <= device.block_shared_bytes;
}

// The time that device memory needs to deliver the weights once.
double read_us(const LinearShape& shape, const DeviceInfo& device);

// Nothing if the choice exceeds the device's limits.
std::optional<LinearPlan> complete_plan(const LinearChoice& choice, const LinearShape& shape,
                                        const DeviceInfo& device);

}  // namespace onchip::cuda
