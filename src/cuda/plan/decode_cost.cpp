// Estimates the decode kernel's time, from what memory allows and what a block's own work takes.
#include <cmath>

#include "cuda/plan/decode_plan.h"
#include "cuda/plan/tuning.h"

namespace onchip::cuda {
namespace {

using namespace tuning::decode_cost;

// Two limits that are close both show.
double soft_max(double a, double b) { return std::pow(std::pow(a, 6) + std::pow(b, 6), 1.0 / 6); }

// What a block takes for so many keys, with `on_sm` blocks on its SM.
double stream_us(const DecodePlan& plan, const AttentionShape& shape, double keys, double on_sm) {
  const double row_groups = 1.0 * plan.kernel.warp_rows / kMmaRows;
  const double tile_us =
      kTile + row_groups * (kProducts * plan.kernel.dim / 128 + (shape.general ? kMask : 0)) +
      (plan.copies_boxes ? 0 : kRowRing / plan.team_warps);
  const double tiles = std::ceil(keys / plan.round_keys) * plan.team_warps;
  const double byte_us =
      std::max(plan.cluster_size / kClusterBytes, kLatency / (plan.num_warps() * plan.ring_bytes));
  return soft_max(tiles * tile_us * std::max(on_sm * plan.num_warps() / kBusyWarps, 1.0),
                  keys * shape.key_bytes() * byte_us);
}

double passes(const DecodePlan& plan, double num_lanes) {
  return std::ceil(num_lanes / (plan.num_warps() * kWarpSize));
}

double exchange_us(const DecodePlan& plan, const AttentionShape& shape) {
  if (plan.takes_ranges) return kRanges + kScan * shape.num_sequences;
  if (plan.cluster_size == 1) return 0;
  return kInbox * passes(plan, kInboxLanes << plan.slice_shift) *
         ceil_div(plan.cluster_size, kInboxLanes * kInboxBatch);
}

// If this share of the sequences has the greatest length, and the rest are empty.
double time_us(const DecodePlan& plan, const AttentionShape& shape, const DeviceInfo& device,
               double share) {
  const int size = plan.cluster_size;
  const auto items = static_cast<double>(plan.order.num_items());
  const int usable_sms = device.max_clusters[size] * size;
  const double layers = std::ceil((plan.takes_ranges ? 1 : share) * plan.num_blocks / usable_sms);
  const double on_sm = std::min<double>(layers, plan.blocks_on_sm(device));

  const double block_items = plan.takes_ranges ? items / plan.num_blocks : 0;
  const double block_keys = keys_of_item(shape, !plan.takes_ranges) *
                            (plan.takes_ranges ? share * block_items : 1.0 / size);
  const double item_us = kItem + passes(plan, plan.item_cells) * (kCell + kTeam * plan.num_teams);
  const double own_us =
      layers / on_sm * (stream_us(plan, shape, block_keys, on_sm) + (1 + block_items) * item_us);

  double read_us = share * shape.num_lanes() * shape.most_keys * shape.key_bytes() /
                   (kMemoryShare * device.bytes_per_us);
  if (plan.takes_ranges) read_us *= 1 + kReread * (plan.order.lane_slots() - 1);
  if (size > 1 && layers > 1) read_us *= 1 + kUneven;
  const bool is_cramped =
      2 * int64_t{plan.num_blocks} > int64_t{usable_sms} * plan.blocks_on_sm(device);
  return exchange_us(plan, shape) + (is_cramped ? kCramped : 0) +
         soft_max(read_us + kExposedShare * item_us, own_us);
}

}  // namespace

// Lengths that only the device knows may be equal or far apart, and a plan must suit both.
double estimate_us(const DecodePlan& plan, const AttentionShape& shape, const DeviceInfo& device) {
  const double equal_us = time_us(plan, shape, device, 1);
  if (shape.sequences != Sequences::kPaged) return equal_us;
  return std::lerp(equal_us, time_us(plan, shape, device, 1.0 / shape.num_sequences),
                   tuning::kRaggedWeight);
}

}  // namespace onchip::cuda
