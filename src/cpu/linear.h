// y = x * dequantize(w)^T + bias, on the CPU's vector units.
#pragma once

#include "core/backend.h"

namespace onchip::cpu {

void linear(const LinearProblem& problem);

}  // namespace onchip::cpu
