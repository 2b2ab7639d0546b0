// Makes any x one that the copy engine can stream.
#pragma once

#include "core/backend.h"
#include "cuda/plan/gemm_plan.h"

namespace onchip::cuda {

// Writes x to the problem's scratch memory in the order of the weight's slots, and describes that.
Status reorder_x(const LinearProblem& problem, const GemmPlan& plan, const DeviceInfo& device,
                 Matrix& ordered);

}  // namespace onchip::cuda
