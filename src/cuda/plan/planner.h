// Chooses a plan for a linear call: a pure function of the shape and the device.
#pragma once

#include <optional>
#include <vector>

#include "cuda/plan/linear_plan.h"

namespace onchip::cuda {

// What the caller has fixed about the split of k; 0 leaves it free. The order of a row's sums, and
// so its bits, depends on nothing but cluster_size and teams.
struct SplitLimits {
  int num_parts = 0;
  int cluster_size = 0;

  auto operator<=>(const SplitLimits&) const = default;
};

// Batches that get the same plan share one value, which keeps caches of plans small.
int64_t planned_tokens(int64_t m);

std::vector<LinearPlan> candidate_plans(const LinearShape& shape, const SplitLimits& limits,
                                        const DeviceInfo& device);

// The candidate that the cost model expects to be fastest.
std::optional<LinearPlan> plan_linear(const LinearShape& shape, const SplitLimits& limits,
                                      const DeviceInfo& device);

}  // namespace onchip::cuda
