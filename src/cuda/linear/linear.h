// The host side of linear: from a problem to a plan, and from a plan to launches.
#pragma once

#include "core/backend.h"
#include "cuda/plan/linear_plan.h"

namespace onchip::cuda {

LinearShape shape_of(const LinearProblem& problem);

// Whether one kernel can also do the problem's norm. The calls below take no other norm, and only
// the activations and residuals that fused/linear.cpp leaves to them.
bool kernel_norms(const LinearProblem& problem, const DeviceInfo& device);

// Runs any plan for shape_of(problem), on the current device.
Status launch_plan(const LinearProblem& problem, const LinearPlan& plan, const DeviceInfo& device);

Status check_linear(const LinearProblem& problem, const DeviceInfo& device);
int64_t linear_scratch_bytes(const LinearProblem& problem, const DeviceInfo& device);

// With the kernel and the plan that the planners choose.
Status linear(const LinearProblem& problem, const DeviceInfo& device);

}  // namespace onchip::cuda
