// Attention on a GPU, by the kernels for few queries.
#pragma once

#include "core/attention.h"
#include "cuda/plan/device_info.h"

namespace onchip::cuda {

int64_t attention_scratch_bytes(const Tensor& q, const Tensor& v, const DeviceInfo& device);

Status attention(const AttendProblem& problem, const DeviceInfo& device);

}  // namespace onchip::cuda
