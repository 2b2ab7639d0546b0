// Launches the prefill kernel.
#pragma once

#include "core/attention.h"
#include "cuda/plan/prefill_plan.h"

namespace onchip::cuda {

Status launch_plan(const AttendProblem& problem, const PrefillPlan& plan, const DeviceInfo& device);

}  // namespace onchip::cuda
