#include "cuda/plan/cost_model.h"

namespace onchip::cuda {

double estimate_us(const LinearPlan& plan, const LinearShape& shape, const DeviceInfo& device) {
  const double waves = 1.0 * plan.num_clusters / device.max_clusters[plan.cluster_size];
  const double steps = ceil_div(plan.block_units, plan.teams);
  const double per_step = std::max(ceil_div(plan.num_consumers, 4), 2) * (plan.row_tiles + 0.4);
  return waves * (steps * per_step * 0.08 + 1.5 + 0.02 * plan.num_parts) +
         0.0001 * shape.m * plan.block_units * 30 + (plan.cluster_size > 2 ? 2 : 0);
}

}  // namespace onchip::cuda
