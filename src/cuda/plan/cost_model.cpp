#include "cuda/plan/cost_model.h"

#include "cuda/plan/tuning.h"

namespace onchip::cuda {
namespace {

namespace cost = tuning::cost;

// `resident` blocks share the SM.
double multiply_us(const LinearPlan& plan, const LinearShape& shape, int resident) {
  const double runs = 1.0 * kUnitSlots / shape.run_length;
  const double unit_us =
      cost::kUnit + plan.row_tiles * (cost::kRowTile + plan.tile.token_tiles *
                                                           (cost::kTokenTile + runs * cost::kRun));
  const int warps_per_scheduler = ceil_div(plan.num_consumers * resident, kSmSchedulers);
  return ceil_div(plan.block_units, plan.teams) *
         overlapped(cost::kUnitLatency + unit_us, warps_per_scheduler * unit_us);
}

double load_us(const LinearPlan& plan, const LinearShape& shape, int resident) {
  const int x_bytes = plan.x_path == XPath::kStreamed ? plan.tokens * kUnitRowBytes : 0;
  const double unit_us =
      cost::kWeightByte * plan.block_tiles * shape.record_bytes + cost::kXByte * x_bytes;
  const int num_refills = ceil_div(plan.block_units, plan.teams) - plan.num_stages;
  return resident * unit_us * plan.block_units + cost::kRingRound * num_refills / plan.num_stages;
}

double scatter_us(const LinearPlan& plan, const LinearShape& shape, int resident) {
  if (plan.x_path == XPath::kStreamed) return 0;
  if (plan.x_path == XPath::kRows) {
    return cost::kRowsStart +
           1.0 * plan.tokens * shape.num_units *
               (resident * cost::kRowsUnit + cost::kRowsLatency / plan.num_consumers);
  }
  const bool exchanges = plan.cluster_size > 1;
  const double unit_us = resident * (cost::kColumnsUnit + (exchanges ? cost::kExchangeUnit : 0)) +
                         cost::kColumnsLatency / plan.num_consumers;
  return (exchanges ? cost::kExchangeStart : 0) +
         plan.tile.token_tiles * plan.block_units * unit_us;
}

double reduce_us(const LinearPlan& plan) {
  const int num_fragments = ceil_div(plan.block_tiles, plan.cluster_size) * plan.tile.token_tiles;
  const double remote_share = 1 - 1.0 / plan.cluster_size;
  return (plan.cluster_size > 1 ? cost::kCluster : 0) +
         cost::kSendToken * plan.num_consumers * plan.row_tiles * plan.tokens * remote_share +
         ceil_div(num_fragments, plan.num_consumers) *
             (cost::kFragment + cost::kFourParts * ceil_div(plan.num_parts, 4));
}

}  // namespace

double estimate_us(const LinearPlan& plan, const LinearShape& shape, const DeviceInfo& device) {
  const int64_t num_waves = ceil_div(plan.num_clusters * ceil_div(shape.m, plan.tokens),
                                     device.max_clusters[plan.cluster_size]);
  const int resident = num_waves > 1 && plan.shared_bytes <= device.shared_bytes_for(2) ? 2 : 1;
  const auto num_rounds = static_cast<double>(ceil_div(num_waves, resident));
  const double block_us =
      cost::kBlock + cost::kWarp * plan.num_consumers + scatter_us(plan, shape, resident) +
      overlapped(multiply_us(plan, shape, resident), load_us(plan, shape, resident)) +
      reduce_us(plan);
  const double memory_us = read_us(shape, device);
  // Large clusters fill the SMs unevenly.
  const double crowding = 1 + (num_waves > 1 ? cost::kCrowdedRank * (plan.cluster_size - 1) : 0);
  const double us =
      crowding * overlapped(memory_us, num_rounds * block_us + (num_rounds - 1) * cost::kNextRound);
  if (plan.release != Release::kAtEnd) return us;
  // Nothing hides the next launch, nor the filling of its ring.
  return us + cost::kBareLaunch + cost::kBareFill * std::min(memory_us, cost::kRingUs);
}

}  // namespace onchip::cuda
