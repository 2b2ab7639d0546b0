// The host side of linear: from a problem to a plan, and from a plan to launches.
#pragma once

#include "core/backend.h"
#include "cuda/plan/linear_plan.h"

namespace onchip::cuda {

LinearShape shape_of(const LinearProblem& problem);

// The plan that the options ask for, from a cache.
Status plan_for(const LinearProblem& problem, const DeviceInfo& device, LinearPlan& plan);

// Runs any plan for shape_of(problem), on the current device.
Status launch_linear(const LinearProblem& problem, const LinearPlan& plan,
                     const DeviceInfo& device);

}  // namespace onchip::cuda
