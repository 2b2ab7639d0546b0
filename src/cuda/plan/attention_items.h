// The items that attention's kernels cut their work into, and their order.
//
// An item is some rows, each a query and a head, that read the same keys: those of one sequence and
// key head. A lane has a slot for each such item. Packed sequences share their lanes, and leave a
// few slots empty, so that an item's place follows from its own offset alone.
#pragma once

#include <compare>
#include <cstdint>

#include "core/math.h"
#include "cuda/layout/hardware.h"
#include "cuda/plan/device_info.h"
#include "cuda/plan/divisor.h"

namespace onchip::cuda {

enum class Sequences : int32_t { kDense, kPaged, kPacked };

struct AttentionShape {
  Sequences sequences = Sequences::kDense;
  int num_sequences = 1;
  int key_heads = 1;
  int group_heads = 1;
  int num_queries = 1;  // of a sequence, or of all that are packed
  int most_keys = 0;    // likewise, and no more than a window leaves
  int key_dim = 0;
  int value_dim = 0;
  bool causal = false;
  bool general = false;      // has a mask, a softcap or a scale that is not positive
  bool boxed_cache = false;  // tensor maps can describe k and v, and no 16 keys straddle a page
  bool boxed_rows = false;   // and likewise q and out
  bool is_half = false;
  bool fused = false;

  auto operator<=>(const AttentionShape&) const = default;

  [[nodiscard]] constexpr int num_lanes() const {
    return key_heads * (sequences == Sequences::kPacked ? 1 : num_sequences);
  }
  // How many sequences share `num_queries` and `most_keys`.
  [[nodiscard]] constexpr int num_packed() const {
    return sequences == Sequences::kPacked ? std::max(num_sequences - 1, 1) : 1;
  }
  [[nodiscard]] constexpr int padded_dim() const {
    return static_cast<int>(
        std::bit_ceil<unsigned>(std::max({key_dim, value_dim, int{kChunkInputs}})));
  }
  [[nodiscard]] constexpr int key_bytes() const { return 2 * (key_dim + value_dim); }
};

// The mean, if all sequences have the greatest length. `skips` says that an item leaves out the
// keys that its own rows do not see.
double keys_of_item(const AttentionShape& shape, bool skips);

struct ItemSlot {
  int lane;
  int slot;
};

// Lanes go in sections whose keys stay in L2 together. Within one, items go by slot, and so by
// cost if they are causal: falling in the last section, rising in the one before, and so on.
class ItemOrder {
 public:
  ItemOrder() = default;

  // An item is `item_units` units, each `unit_queries` queries of one head.
  ItemOrder(const AttentionShape& shape, int unit_queries, int item_units,
            const DeviceInfo& device);

  [[nodiscard]] constexpr int64_t num_items() const { return num_items_; }
  [[nodiscard]] constexpr int lane_slots() const { return lane_slots_; }

  [[nodiscard]] constexpr ItemSlot at(int index) const {
    const int section = by_section_items_.divide(index);
    const int within = index - section * section_lanes_ * lane_slots_;
    const bool is_last = section == last_section_;
    const int step = is_last ? by_last_lanes_.divide(within) : by_section_lanes_.divide(within);
    return {section * section_lanes_ + within - step * (is_last ? last_lanes_ : section_lanes_),
            ((last_section_ - section) & 1) == 0 ? lane_slots_ - 1 - step : step};
  }

  // Of a packed sequence that starts at query `offset`.
  [[nodiscard]] constexpr int first_slot(int sequence, int offset) const {
    return by_item_rows_.divide(offset * group_heads_) + sequence * spare_slots_;
  }

 private:
  int64_t num_items_ = 0;
  int lane_slots_ = 0;
  int section_lanes_ = 0;
  int last_section_ = 0;
  int last_lanes_ = 0;
  int group_heads_ = 0;
  int spare_slots_ = 0;
  Divisor by_section_items_;
  Divisor by_section_lanes_;
  Divisor by_last_lanes_;
  Divisor by_item_rows_;
};

}  // namespace onchip::cuda
