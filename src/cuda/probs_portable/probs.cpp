#include "cuda/probs_portable/probs.h"

#include "cuda/plan/cache.h"
#include "cuda/probs/probs.h"
#include "cuda/probs_portable/params.h"
#include "cuda/runtime/launch.h"

namespace onchip::cuda {
namespace {

TokenOperand operand_of(const Tensor& tensor) {
  TokenOperand operand{tensor.as<uint16_t>(), strides_of(tensor)};
  // A lone token may have any stride, but even the copies that read nothing must be aligned.
  if (tensor.shape[2] == 1) operand.strides.row = 0;
  return operand;
}

}  // namespace

PortableProbsShape portable_shape_of(const AttentionProblem& problem) {
  return {shape_of(problem), problem.out.strides[3] == 1};
}

Status launch_plan(const AttentionProblem& problem, const PortableProbsPlan& plan,
                   const DeviceInfo& device) {
  const ProbsShape shape = shape_of(problem);
  PortableProbsParams params{task_of(problem), plan, operand_of(problem.q), operand_of(problem.k),
                             shape.aligned};
  const void* kernel = problem.q.dtype == DType::kFloat16
                           ? float16_portable_probs_kernel(plan.kernel)
                           : bfloat16_portable_probs_kernel(plan.kernel);
  ONCHIP_TRY(lift_limits(kernel, Carveout::kShared, device));
  for (const Relay relay : launches_for(plan.relays())) {
    params.relay = relay;
    ONCHIP_TRY(launch({.kernel = kernel,
                       .grid = dim3(plan.num_blocks()),
                       .num_threads = plan.num_warps() * kWarpSize,
                       .shared_bytes = plan.shared_bytes,
                       .overlap = problem.options.overlap && device.can_overlap,
                       .stream = static_cast<cudaStream_t>(problem.stream)},
                      &params));
  }
  return Status::ok();
}

Status portable_attention_probs(const AttentionProblem& problem, const DeviceInfo& device) {
  const PortableProbsShape shape = portable_shape_of(problem);
  const auto make_plans = [&] { return plan_portable_probs(shape, device); };
  for (const PortableProbsPlan& plan : cached_plan(std::pair(shape, device.index), make_plans)) {
    ONCHIP_TRY(launch_plan(problem, plan, device));
  }
  return Status::ok();
}

}  // namespace onchip::cuda
