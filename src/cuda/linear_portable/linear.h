// The host side of linear on GPUs other than Hopper.
#pragma once

#include "core/backend.h"
#include "cuda/plan/portable_linear_plan.h"

namespace onchip::cuda {

// Runs any plan for shape_of(problem), on the current device.
Status launch_plan(const LinearProblem& problem, const PortableLinearPlan& plan,
                   const DeviceInfo& device);

int64_t portable_linear_scratch_bytes(const LinearProblem& problem, const DeviceInfo& device);

// With the plan that the planner chooses.
Status portable_linear(const LinearProblem& problem, const DeviceInfo& device);

}  // namespace onchip::cuda
