// Softmax on the CPU's vector units.
#pragma once

#include "core/scores.h"

namespace onchip::cpu {

void softmax(const SoftmaxProblem& problem);

}  // namespace onchip::cpu
