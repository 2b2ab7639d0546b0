// The entries to the two ends of a decode step.
#pragma once

#include "core/tokens.h"

namespace onchip::ops {

// On the CPU, float64 logits select the reference.
Status output_head(const HeadProblem& call);

Status check_sampling(const char* op, const Sampling& sampling);
Status sample(const SampleProblem& call, bool by_reference = false);

// These two serve the decoder alone, which has checked their shapes and types.
Status embed(const EmbedProblem& call);
Status advance(const AdvanceProblem& call);

}  // namespace onchip::ops
