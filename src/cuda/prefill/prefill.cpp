#include "cuda/prefill/prefill.h"

#include "cuda/prefill/params.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/tensor_map.h"

namespace onchip::cuda {

Status launch_plan(const AttendProblem& problem, const PrefillPlan& plan,
                   const DeviceInfo& device) {
  PrefillParams params{{}, task_of(problem), plan};
  ONCHIP_TRY(encode_tokens(problem.q, kTileQueries, params.q_map));
  ONCHIP_TRY(encode_tokens(problem.k, plan.kernel.keys, params.k_map));
  ONCHIP_TRY(encode_tokens(problem.v, plan.kernel.keys, params.v_map));
  const void* kernel = problem.q.dtype == DType::kFloat16 ? float16_prefill_kernel(plan.kernel)
                                                          : bfloat16_prefill_kernel(plan.kernel);
  ONCHIP_TRY(lift_limits(kernel, Carveout::kShared, device));
  return launch({.kernel = kernel,
                 .grid = dim3(plan.num_blocks),
                 .num_threads = (plan.kernel.teams + 1) * kGroupThreads,
                 .shared_bytes = plan.kernel.shared_bytes(),
                 .overlap = problem.options.overlap,
                 .stream = static_cast<cudaStream_t>(problem.stream)},
                &params);
}

}  // namespace onchip::cuda
