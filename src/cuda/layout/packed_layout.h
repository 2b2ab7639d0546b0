// Where each part of a weight lies in its GPU buffer.
//
// Outputs are cut into tiles of 16 rows and slots (inputs in group order, padded) into units of
// 128. One tile of one unit is a record. Records are stored unit by unit, so any range of tiles of
// one unit is one bulk copy, and blocks that advance together read one stretch of memory.
//
//   buffer:  | records [unit][tile] | slot of each input, if mapped | group starts |
//   record:  | codes, 1024 bytes | scales [run][row] | zero points [run][row], if any |
//
// A word of codes is one thread's A fragment of a 16 x 16 step, with k in its natural order. That
// fragment is the same for mma.sync and for wgmma with A in registers.
#pragma once

#include <cstdint>

#include "core/math.h"
#include "core/packed_weight.h"
#include "cuda/layout/hardware.h"

namespace onchip::cuda {

inline constexpr int kTileRows = 16;
inline constexpr int kStepSlots = 16;
inline constexpr int kUnitSlots = 128;
inline constexpr int kUnitSteps = kUnitSlots / kStepSlots;
inline constexpr int kCodeBytes = kTileRows * kUnitSlots / 2;
inline constexpr int kRunZeroBytes = kTileRows / 2;
inline constexpr uint8_t kEights = 0x88;  // a symmetric weight's zero points

// A lane's words for four steps are adjacent: one 16-byte load.
constexpr int code_word(int step, int lane) { return step / 4 * 128 + lane * 4 + step % 4; }

// The lanes of quad g hold rows 2g and 2g + 1, as the fragment's rows g and g + 8.
constexpr int code_lane(int row, int slot) { return row / 2 * 4 + slot % 8 / 2; }

// Nibbles i and i + 4 are the two halves of the fragment's register i.
constexpr int code_nibble(int row, int slot) { return row % 2 + slot % 16 / 8 * 2 + slot % 2 * 4; }

struct PackedLayout {
  int num_tiles = 0;
  int num_units = 0;
  int run_length = 0;
  int run_scale_bytes = 0;
  int zeros_offset = 0;  // in a record
  int record_bytes = 0;
  int64_t map_offset = 0;
  int64_t starts_offset = 0;
  int64_t num_bytes = 0;

  [[nodiscard]] constexpr int64_t record_offset(int64_t unit, int64_t tile) const {
    return (unit * num_tiles + tile) * record_bytes;
  }
};

constexpr PackedLayout layout_of(const WeightSpec& spec, const Packing& packing) {
  const int num_runs = kUnitSlots / packing.run_length;
  const int zero_bytes = spec.shift == Shift::kZeroPoints ? num_runs * kRunZeroBytes : 0;
  PackedLayout layout{.num_tiles = static_cast<int>(ceil_div(spec.n, kTileRows)),
                      .num_units = ceil_div(packing.num_slots, kUnitSlots),
                      .run_length = packing.run_length,
                      .run_scale_bytes = kTileRows * size_of(spec.scale_dtype)};
  layout.zeros_offset = kCodeBytes + num_runs * layout.run_scale_bytes;
  layout.record_bytes = round_up(layout.zeros_offset + zero_bytes, kBulkCopyAlignment);
  layout.map_offset = layout.record_offset(layout.num_units, 0);
  layout.starts_offset = layout.map_offset + (packing.mapped ? 4 * spec.k : 0);
  layout.num_bytes = layout.starts_offset + 4 * (spec.num_groups + 1);
  return layout;
}

}  // namespace onchip::cuda
