#include "cuda/gemm/gemm.h"

#include "cuda/gemm/params.h"
#include "cuda/gemm/reorder.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/tensor_map.h"

namespace onchip::cuda {

Status launch_plan(const LinearProblem& problem, const GemmPlan& plan, const DeviceInfo& device) {
  Matrix x = problem.x;
  if (plan.ordered_row_bytes != 0)
    ONCHIP_TRY(reorder_x(problem, plan.ordered_row_bytes, device, x));
  const PackedWeight& w = problem.w;
  const TokenRows rows = TokenRows::of(static_cast<int>(x.rows), plan.tokens);
  GemmParams params{
      .plan = plan,
      .m = static_cast<int>(x.rows),
      .n = static_cast<int>(w.spec.n),
      .rows = rows,
      .num_patches = rows.count * plan.num_columns,
      .w = on_device(w),
      .has_zeros = w.spec.shift == Shift::kZeroPoints,
      .bias = on_device<const char>(problem.bias.value_or(Matrix{})),
      .residual = on_device<const uint16_t>(problem.fusions.residual.value_or(Matrix{})),
      .y = output_on_device(problem.y, problem.fusions.activation),
      .by_rank_fragments = Divisor(plan.rank_fragments),
      .by_token_tiles = Divisor(plan.token_tiles)};
  ONCHIP_TRY(encode_rows(x, rows.tokens, params.x));
  params.plan.stages_y &= can_encode_rows(problem.y) && !problem.fusions.gated();
  if (params.plan.stages_y) ONCHIP_TRY(encode_rows(problem.y, rows.tokens, params.staged_y));

  const auto find = x.dtype == DType::kFloat16 ? float16_gemm_kernel : bfloat16_gemm_kernel;
  const int num_blocks = plan.cluster_size == 1 ? std::min(params.num_patches, device.num_sms)
                                                : params.num_patches * plan.cluster_size;
  const Launch config{.kernel = find(plan.tile, w.packing.run_length),
                      .grid = dim3(num_blocks),
                      .num_threads = (plan.groups + 1) * kGroupThreads,
                      .cluster_size = plan.cluster_size,
                      .shared_bytes = plan.shared_bytes,
                      .overlap = problem.options.overlap,
                      .stream = static_cast<cudaStream_t>(problem.stream)};
  ONCHIP_TRY(lift_limits(config.kernel, Carveout::kShared, device));
  return launch(config, &params);
}

}  // namespace onchip::cuda
