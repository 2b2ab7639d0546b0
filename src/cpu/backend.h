// The CPU back end, on Highway.
#pragma once

#include "core/backend.h"

namespace onchip::cpu {

// Leaves `backend` as it is if the processor has no instruction set that the kernels use.
Status offer_backend(const Backend*& backend);

}  // namespace onchip::cpu
