// How attention for few queries is spread over the device.
//
// An item is up to 16 rows, each a query and a head, that share one sequence's keys and key head.
// It costs a unit for each tile of keys, and a few more for its start. The blocks take equal ranges
// of all units, whatever the lengths, which only the device knows.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/math.h"
#include "cuda/layout/hardware.h"
#include "cuda/plan/device_info.h"

namespace onchip::cuda {

inline constexpr int kItemRows = 16;
inline constexpr int kDecodeTileKeys = 16;
inline constexpr int kDecodeStages = 2;
inline constexpr int kMaxDecodeWarps = 6;

struct DecodePlan {
  int num_blocks = 0;
  int num_warps = 0;

  // Shared memory: the item's queries, then each warp's ring. A stage is keys, then values.
  int key_pitch = 0;
  int value_pitch = 0;
  int stage_bytes = 0;
  int shared_bytes = 0;

  // A part is what some keys give an item's rows: for each, its stats and its mean of the values.
  int part_rows = 0;
  int row_floats = 0;

  [[nodiscard]] constexpr int ring_offset(int warp) const {
    return kItemRows * key_pitch + warp * kDecodeStages * stage_bytes;
  }
  [[nodiscard]] constexpr int part_floats() const { return part_rows * row_floats; }

  // Scratch memory: for each block a header, and the parts of its first and last items.
  [[nodiscard]] constexpr int block_floats() const { return 8 + 2 * part_floats(); }
  [[nodiscard]] constexpr int64_t scratch_bytes() const {
    return int64_t{4} * num_blocks * block_floats();
  }
};

// `num_rows` share a sequence's key head.
constexpr DecodePlan plan_decode(int64_t num_rows, int key_dim, int value_dim,
                                 const DeviceInfo& device) {
  // An odd number of 16 bytes lets ldmatrix read eight rows at once.
  const auto pitch_of = [](int dim) { return 2 * round_up(dim, 16) + kVectorBytes; };
  DecodePlan plan{.key_pitch = pitch_of(key_dim),
                  .value_pitch = pitch_of(value_dim),
                  .part_rows = static_cast<int>(std::min<int64_t>(num_rows, kItemRows)),
                  .row_floats = 4 + value_dim};
  plan.stage_bytes = kDecodeTileKeys * (plan.key_pitch + plan.value_pitch);
  // With two blocks on an SM, one loads while the other starts an item.
  const int ring_bytes = device.shared_bytes_for(2) - plan.ring_offset(0);
  plan.num_warps = std::clamp(ring_bytes / (kDecodeStages * plan.stage_bytes), 1, kMaxDecodeWarps);
  plan.num_blocks = 2 * device.num_sms;
  plan.shared_bytes = plan.ring_offset(plan.num_warps);
  return plan;
}

}  // namespace onchip::cuda
