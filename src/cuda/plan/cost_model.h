// The expected time of a plan among other calls of its kind.
#pragma once

#include "cuda/plan/linear_plan.h"

namespace onchip::cuda {

double estimate_us(const LinearPlan& plan, const LinearShape& shape, const DeviceInfo& device);

}  // namespace onchip::cuda
