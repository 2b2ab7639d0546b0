// Attention's probabilities and key scores on a GPU. Tests and benchmarks use the steps to force a
// plan.
#pragma once

#include "core/scores.h"
#include "cuda/plan/probs_plan.h"

namespace onchip::cuda {

Status attention_probs(const AttentionProblem& problem, const DeviceInfo& device);

int64_t key_scores_scratch_bytes(int64_t num_rows);

ProbsShape shape_of(const AttentionProblem& problem);
Status launch_plan(const AttentionProblem& problem, const ProbsPlan& plan,
                   const DeviceInfo& device);

}  // namespace onchip::cuda
