// How the decode kernel is spread over the device. It serves few queries on Hopper, and any number
// on the other GPUs.
//
// A block's warps form teams. The warps of a team have different rows of an item, and the teams
// different keys.
#pragma once

#include <array>
#include <vector>

#include "cuda/layout/hardware.h"
#include "cuda/plan/attention_items.h"

namespace onchip::cuda {

inline constexpr int kWarpKeys = 16;  // in a tile, which one warp loads
inline constexpr int kMmaRows = 8;
inline constexpr int kRowRingStages = 2;
inline constexpr int kMaxDecodeStages = 4;
inline constexpr int kMaxDecodeWarps = 8;

// A cell is what some keys give four columns of a row: the row's stats, and the columns' means.
inline constexpr int kCellColumns = 4;
inline constexpr int kCellBytes = 32;

// In a cluster, so many lanes merge a cell, each taking so many ranks at a time.
inline constexpr int kInboxLanes = 4;
inline constexpr int kInboxBatch = 2;

// A tile in shared memory is its keys and then its values, each a stack of swizzled chunks.
constexpr int tile_bytes(int dim) { return 2 * dim * kWarpKeys; }

// Between the heads that the fusions prepare; it lets ldmatrix read eight at once.
constexpr int head_pitch(int dim) { return 2 * dim + kVectorBytes; }

struct DecodeKernel {
  int dim;  // of keys and values, padded with zeros
  int warp_rows;

  bool operator==(const DecodeKernel&) const = default;

  // For a thread. With the fewer, an SM holds two blocks of six warps.
  [[nodiscard]] constexpr int num_registers() const { return dim * warp_rows > 1024 ? 255 : 168; }
  [[nodiscard]] constexpr int stage_bytes() const { return 2 * tile_bytes(dim); }
};

inline constexpr std::array<DecodeKernel, 5> kDecodeKernels = {
    {{64, 8}, {64, 16}, {128, 8}, {128, 16}, {256, 8}}};

struct DecodePlan {
  DecodeKernel kernel{};
  bool copies_boxes = false;
  int team_warps = 1;
  int num_teams = 0;
  Divisor by_team_warps;
  ItemOrder order;

  // Each item has a cluster of its own, unless the blocks take equal ranges of all the keys.
  bool takes_ranges = false;
  int cluster_size = 1;
  int num_blocks = 0;
  Divisor by_cluster_size;
  Divisor by_num_blocks;
  Divisor by_lane_slots;

  int item_cells = 0;  // at most
  int row_cells = 0;
  Divisor by_row_cells;
  int slice_shift = 0;  // a block of a cluster finishes up to 2 to this many cells

  // Shared memory: each warp's ring, their barriers, in a cluster an inbox, and prepared heads.
  int round_keys = 0;
  int num_stages = 0;
  int ring_bytes = 0;
  int barriers_offset = 0;
  int inbox_offset = 0;
  int heads_offset = 0;
  int shared_bytes = 0;

  int early_blocks = 0;       // that guess their work while the preceding kernel runs
  int prefetched_rounds = 0;  // by those
  int release_lead = 0;       // the keys that a block has left when it lets the next kernel start

  [[nodiscard]] constexpr int item_rows() const { return team_warps * kernel.warp_rows; }
  [[nodiscard]] constexpr int num_warps() const { return team_warps * num_teams; }

  [[nodiscard]] constexpr int blocks_on_sm(const DeviceInfo& device) const {
    return std::min(device.sm_shared_bytes / (shared_bytes + device.reserved_shared_bytes),
                    kSmRegisters / (kernel.num_registers() * kWarpSize * num_warps()));
  }

  // A range leaves parts of its first and last items, each after a header of one cell.
  [[nodiscard]] constexpr int64_t scratch_bytes() const {
    return takes_ranges ? int64_t{2} * num_blocks * (1 + item_cells) * kCellBytes : 0;
  }
};

std::vector<DecodePlan> decode_candidates(const AttentionShape& shape, const DeviceInfo& device);

double estimate_us(const DecodePlan& plan, const AttentionShape& shape, const DeviceInfo& device);

// Enough for any plan, whatever the keys and their sequences. It reads only the shape's heads,
// queries and dims.
int64_t decode_scratch_bytes(AttentionShape shape, const DeviceInfo& device);

}  // namespace onchip::cuda
