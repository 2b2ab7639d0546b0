// Attention probabilities and key scores on the CPU's vector units.
#pragma once

#include "core/scores.h"

namespace onchip::cpu {

void attention_probs(const AttentionProblem& problem);

}  // namespace onchip::cpu
