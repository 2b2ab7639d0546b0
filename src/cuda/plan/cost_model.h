// The expected time of a plan among other calls of its kind.
#pragma once

#include <cmath>

#include "cuda/plan/linear_plan.h"

namespace onchip::cuda {

// The time of two things that overlap, but not perfectly.
inline double overlapped(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

double estimate_us(const LinearPlan& plan, const LinearShape& shape, const DeviceInfo& device);

}  // namespace onchip::cuda
