// What the host hands the prefill kernel.
#pragma once

#include <cuda.h>

#include "cuda/attention/task.h"
#include "cuda/plan/prefill_plan.h"

namespace onchip::cuda {

struct PrefillMaps {
  CUtensorMap q_map{};
  CUtensorMap k_map{};
  CUtensorMap v_map{};
};

struct PrefillParams : PrefillMaps, AttendTask {
  PrefillPlan plan;
};

// Each is compiled in a file of its own.
const void* float16_prefill_kernel(const PrefillKernel& kernel);
const void* bfloat16_prefill_kernel(const PrefillKernel& kernel);

}  // namespace onchip::cuda
