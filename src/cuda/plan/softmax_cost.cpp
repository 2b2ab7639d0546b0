// Estimates a softmax plan's time from three limits: instructions, latency and memory.
#include <algorithm>
#include <cmath>

#include "core/math.h"
#include "cuda/plan/softmax_plan.h"
#include "cuda/plan/tuning.h"

namespace onchip::cuda {
namespace {

namespace cost = tuning::softmax_cost;

// How many times wider than needed a warp's access is, in sectors of 32 bytes.
double spread_of(const SoftmaxPlan& plan, const SoftmaxShape& shape, int run) {
  const int adjacent = shape.order == RowOrder::kSideBySide ? kWarpSize / plan.lanes
                       : shape.cols <= plan.lanes * run     ? 128 / shape.element_bytes
                                                            : plan.lanes * run;
  return std::max(static_cast<double>(kWarpSize) * run / adjacent, 1.0);
}

}  // namespace

double estimate_us(const SoftmaxPlan& plan, const SoftmaxShape& shape, const DeviceInfo& device) {
  const RowTile& tile = plan.tile;
  const int run = tile.run_length(shape.element_bytes);
  const double visits = 2.0 * plan.num_chunks - 1;
  const double values = visits * (tile.num_values + tile.num_edges);
  const double elements = static_cast<double>(shape.rows) * shape.cols;
  const double blocks = static_cast<double>(plan.num_clusters) * plan.cluster_size;
  const bool shares = plan.num_parts() > 1;

  const int sm_warps = kSmRegisters / kGroupWarps / (kWarpSize * tile.registers) * kGroupWarps;
  const int resident = std::min(sm_warps / plan.num_warps, 32);
  const double idle =
      1 - 1.0 * resident * plan.num_warps * kWarpSize * tile.registers / kSmRegisters;
  const double num_sms =
      std::max<double>(device.max_clusters[plan.cluster_size] * plan.cluster_size,
                       resident > 1 ? cost::kPackedShare * device.num_sms : 0);
  const double sm_blocks = std::ceil(blocks / num_sms);

  const double warp_loads =
      elements * visits / plan.num_chunks / (blocks * plan.num_warps * kWarpSize * run);
  const double value_us =
      cost::kValue + (tile.masked ? cost::kMaskedValue : 0) + (run == 1 ? cost::kLoneValue : 0);
  const double warp_us = values * value_us + (shares ? cost::kSharing : 0) +
                         cost::kAccess * warp_loads * spread_of(plan, shape, run);
  const double instructions = sm_blocks * (cost::kBlock + warp_us * plan.num_warps / kGroupWarps);

  const double latency =
      std::max(sm_blocks / resident, 1.0) *
      (cost::kVisitLatency * visits + cost::kValueLatency * values +
       (shares ? cost::kSharingLatency : 0) + (plan.cluster_size > 1 ? cost::kClusterLatency : 0) +
       cost::kPartLatency * ceil_div(plan.num_parts(), plan.lanes));

  // Memory pauses while an SM's few blocks all compute, or while it holds less than it could.
  const double passes = (tile.masked ? 3 : 2) + cost::kReread * (1 - 1.0 / plan.num_chunks);
  const double memory = elements * shape.element_bytes * passes / device.bytes_per_us *
                        (cost::kMemory + cost::kFewBlocks / resident + cost::kIdleRegisters * idle);
  // Nothing overlaps the last blocks' arithmetic.
  return cost::kLaunch + cost::kLastValue * (tile.num_values + tile.num_edges) +
         std::cbrt(std::pow(instructions, 3) + std::pow(latency, 3) + std::pow(memory, 3));
}

}  // namespace onchip::cuda
