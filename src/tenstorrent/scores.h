// Softmax and attention's probabilities: host tensors in, one program on the chip, host tensor out.
#pragma once

#include "core/scores.h"
#include "core/status.h"

namespace onchip::tenstorrent {

Status softmax(const SoftmaxProblem& problem);
Status attention_probs(const AttentionProblem& problem);

}  // namespace onchip::tenstorrent
