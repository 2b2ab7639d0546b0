// What the host hands Hopper's kernels for probabilities and key scores.
#pragma once

#include <cuda.h>

#include "cuda/plan/probs_plan.h"
#include "cuda/probs/task.h"

namespace onchip::cuda {

// What only these kernels need.
struct ProbsSetup {
  CUtensorMap q{};
  CUtensorMap k{};
  CUtensorMap out_map{};  // if it is aligned
  bool out_is_aligned = false;
  bool out_outgrows_cache = false;

  ProbsPlan plan;
};

struct ProbsParams : ProbsSetup, ProbsTask {};

// Each is compiled in a file of its own.
const void* float16_probs_kernel(const ProbsKernel& kernel);
const void* bfloat16_probs_kernel(const ProbsKernel& kernel);

}  // namespace onchip::cuda
