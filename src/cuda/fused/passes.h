// The small kernels that stand in for a fusion.
#pragma once

#include "core/backend.h"
#include "cuda/plan/device_info.h"

namespace onchip::cuda {

// Writes the problem's x, normed, to aligned rows of its type.
Status norm_rows(const LinearProblem& problem, const Matrix& normed, const DeviceInfo& device);

// From a float32 product, by the problem's activation and residual, to its y.
Status finish_rows(const Matrix& product, const LinearProblem& problem, const DeviceInfo& device);

// Stores the problem's new keys and values in its pages.
Status append_tokens(const AttendProblem& problem, const DeviceInfo& device);

}  // namespace onchip::cuda
