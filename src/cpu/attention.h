// Whole attention on the CPU.
#pragma once

#include "core/attention.h"

namespace onchip::cpu {

void attention(const AttendProblem& problem);

}  // namespace onchip::cpu
