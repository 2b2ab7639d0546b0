#include "cuda/plan/attention_items.h"

#include "cuda/layout/hardware.h"
#include "cuda/plan/tuning.h"

namespace onchip::cuda {

double keys_of_item(const AttentionShape& shape, bool skips) {
  const double hidden = skips && shape.causal ? std::min(shape.num_queries, shape.most_keys) : 0;
  return (shape.most_keys - hidden / 2) / shape.num_packed();
}

ItemOrder::ItemOrder(const AttentionShape& shape, int unit_queries, int item_units,
                     const DeviceInfo& device)
    : group_heads_(shape.group_heads), by_item_rows_(unit_queries * item_units) {
  const int item_rows = unit_queries * item_units;
  const int64_t heads = shape.group_heads;
  const int64_t spare = 1 + ceil_div((unit_queries - 1) * heads, item_rows);
  const int64_t slots =
      shape.sequences == Sequences::kPacked
          ? shape.num_queries * heads / item_rows + shape.num_sequences * spare
          : ceil_div(ceil_div(shape.num_queries, unit_queries) * heads, item_units);
  num_items_ = slots * shape.num_lanes();
  if (num_items_ > kMaxGridBlocks) return;
  lane_slots_ = static_cast<int>(slots);
  spare_slots_ = static_cast<int>(spare);

  const double lane_bytes = 1.0 * shape.most_keys * shape.key_bytes() + 1;
  const auto fitting = static_cast<int>(
      std::clamp<double>(tuning::kCacheShare * device.l2_bytes / lane_bytes, 1, 1e6));
  section_lanes_ = ceil_div(shape.num_lanes(), ceil_div(shape.num_lanes(), fitting));
  last_section_ = (shape.num_lanes() - 1) / section_lanes_;
  last_lanes_ = shape.num_lanes() - last_section_ * section_lanes_;
  by_section_items_ = Divisor(section_lanes_ * lane_slots_);
  by_section_lanes_ = Divisor(section_lanes_);
  by_last_lanes_ = Divisor(last_lanes_);
}

}  // namespace onchip::cuda
