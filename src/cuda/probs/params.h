// What the host hands the kernels for probabilities and key scores.
#pragma once

#include <cuda.h>

#include "cuda/plan/probs_plan.h"
#include "cuda/plan/score_rule.h"

namespace onchip::cuda {

// Of a [batch, heads, rows, cols] tensor, in elements.
struct HeadStrides {
  int64_t batch = 0;
  int64_t head = 0;
  int64_t row = 0;
  int64_t col = 0;
};

// A row's stats, between the two launches of key scores.
struct alignas(16) SavedStats {
  float peak;
  float sum;
  float bias;
};

struct ProbsParams {
  CUtensorMap q{};
  CUtensorMap k{};
  CUtensorMap out_map{};  // if it is aligned
  bool out_is_aligned = false;

  ProbsPlan plan;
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

// Each is compiled in a file of its own.
const void* float16_probs_kernel(const ProbsKernel& kernel);
const void* bfloat16_probs_kernel(const ProbsKernel& kernel);

}  // namespace onchip::cuda
