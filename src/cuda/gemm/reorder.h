// Makes any x one that a kernel can stream.
#pragma once

#include "core/backend.h"
#include "cuda/plan/gemm_plan.h"

namespace onchip::cuda {

// Writes x to the problem's scratch memory in the order of the weight's slots, and describes that.
Status reorder_x(const LinearProblem& problem, int row_bytes, const DeviceInfo& device,
                 Matrix& ordered);

inline Status reorder_x(const LinearProblem& problem, const GemmPlan& plan,
                        const DeviceInfo& device, Matrix& ordered) {
  return reorder_x(problem, plan.ordered_row_bytes, device, ordered);
}

}  // namespace onchip::cuda
