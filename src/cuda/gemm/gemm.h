// The host side of the large-batch linear kernel.
#pragma once

#include "core/backend.h"
#include "cuda/plan/gemm_plan.h"

namespace onchip::cuda {

// Runs any plan for shape_of(problem), on the current device, given the scratch memory that it
// needs.
Status launch_plan(const LinearProblem& problem, const GemmPlan& plan, const DeviceInfo& device);

}  // namespace onchip::cuda
