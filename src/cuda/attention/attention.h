// Whole attention on a GPU, by the decode kernel or Hopper's prefill kernel.
#pragma once

#include "core/attention.h"
#include "cuda/plan/attention_plan.h"

namespace onchip::cuda {

int64_t attention_scratch_bytes(const Tensor& q, const Tensor& v, const DeviceInfo& device);

// Within the limits that attention() checks.
Status launch_plan(const AttendProblem& problem, const AttentionPlan& plan,
                   const DeviceInfo& device);

Status attention(const AttendProblem& problem, const DeviceInfo& device);

}  // namespace onchip::cuda
