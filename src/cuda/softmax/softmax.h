// Softmax on a GPU. Tests and benchmarks use the steps to force a plan.
#pragma once

#include "core/scores.h"
#include "cuda/plan/softmax_plan.h"

namespace onchip::cuda {

Status softmax(const SoftmaxProblem& problem, const DeviceInfo& device);

SoftmaxShape shape_of(const SoftmaxProblem& problem);
Status launch_plan(const SoftmaxProblem& problem, const SoftmaxPlan& plan,
                   const DeviceInfo& device);

}  // namespace onchip::cuda
