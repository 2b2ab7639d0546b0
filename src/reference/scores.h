// Softmax and attention probabilities in fp64, rounded once to the output's type.
#pragma once

#include "core/attention.h"

namespace onchip::reference {

void softmax(const SoftmaxProblem& problem);
void attention_probs(const AttentionProblem& problem);
void attention(const AttendProblem& problem);

}  // namespace onchip::reference
