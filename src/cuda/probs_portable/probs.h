// Attention's probabilities and key scores on a GPU that has neither clusters nor wgmma. Tests and
// benchmarks use the steps to force a plan.
#pragma once

#include "core/scores.h"
#include "cuda/plan/portable_probs_plan.h"

namespace onchip::cuda {

// For a problem within the limits that attention_probs checks.
Status portable_attention_probs(const AttentionProblem& problem, const DeviceInfo& device);

PortableProbsShape portable_shape_of(const AttentionProblem& problem);
Status launch_plan(const AttentionProblem& problem, const PortableProbsPlan& plan,
                   const DeviceInfo& device);

}  // namespace onchip::cuda
