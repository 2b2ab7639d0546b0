// What the host hands the portable kernels for probabilities and key scores.
#pragma once

#include "cuda/plan/portable_probs_plan.h"
#include "cuda/plan/relay.h"
#include "cuda/probs/task.h"

namespace onchip::cuda {

struct TokenOperand {
  const uint16_t* data = nullptr;
  HeadStrides strides;
};

struct PortableProbsParams : ProbsTask {
  PortableProbsPlan plan;
  TokenOperand q;
  TokenOperand k;
  bool out_is_aligned = false;
  Relay relay = Relay::kNone;
};

// Each is compiled in a file of its own.
const void* float16_portable_probs_kernel(const PortableKernel& kernel);
const void* bfloat16_portable_probs_kernel(const PortableKernel& kernel);

}  // namespace onchip::cuda
