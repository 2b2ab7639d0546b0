// What every kernel for probabilities and key scores knows of its problem, apart from q and k.
#pragma once

#include "cuda/plan/divisor.h"
#include "cuda/plan/score_rule.h"

namespace onchip::cuda {

// Of a [batch, heads, rows, cols] tensor, in elements.
struct HeadStrides {
  int64_t batch = 0;
  int64_t head = 0;
  int64_t row = 0;
  int64_t col = 0;
};

inline HeadStrides strides_of(const Tensor& tensor) {
  return {tensor.strides[0], tensor.strides[1], tensor.strides[2], tensor.strides[3]};
}

// A row's stats, between two launches.
struct alignas(16) SavedStats {
  float peak;
  float sum;
  float bias;
};

struct ProbsTask {
  ScoreRule rule;
  int batch_heads = 0;
  Divisor by_batch_heads;
  Divisor by_group_heads;
  int num_keys = 0;
  int head_dim = 0;
  Reduce reduce = Reduce::kNone;

  void* out = nullptr;
  HeadStrides out_strides;
  HeadStrides mask_strides;
  SavedStats* stats = nullptr;  // [head][query]
};

ProbsTask task_of(const AttentionProblem& problem);

}  // namespace onchip::cuda
