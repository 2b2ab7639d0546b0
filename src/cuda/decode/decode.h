// Launches the decode kernel.
#pragma once

#include "core/attention.h"
#include "cuda/plan/decode_plan.h"

namespace onchip::cuda {

Status launch_plan(const AttendProblem& problem, const DecodePlan& plan, const DeviceInfo& device);

}  // namespace onchip::cuda
