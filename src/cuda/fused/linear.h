// linear with fusions. What the product's own kernel cannot do, a small kernel does before or
// after.
#pragma once

#include "core/backend.h"
#include "cuda/plan/device_info.h"

namespace onchip::cuda {

// These serve any GPU, and any problem with or without fusions.
Status check_fused_linear(const LinearProblem& problem, const DeviceInfo& device);
int64_t fused_linear_scratch_bytes(const LinearProblem& problem, const DeviceInfo& device);
Status fused_linear(const LinearProblem& problem, const DeviceInfo& device);

}  // namespace onchip::cuda
