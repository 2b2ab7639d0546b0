// Makes any x one that a kernel can stream.
#pragma once

#include "core/backend.h"
#include "cuda/plan/device_info.h"

namespace onchip::cuda {

// Writes x to the problem's scratch memory in the order of the weight's slots, and describes that.
Status reorder_x(const LinearProblem& problem, int row_bytes, const DeviceInfo& device,
                 Matrix& ordered);

}  // namespace onchip::cuda
