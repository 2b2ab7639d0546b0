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
  const auto num_rows = static_cast<int>(ceil_div(x.rows, plan.tokens));
  GemmParams params{.plan = plan,
                    .m = static_cast<int>(x.rows),
                    .n = static_cast<int>(w.spec.n),
                    .num_rows = num_rows,
                    .num_patches = num_rows * plan.num_columns,
                    .w = on_device(w),
                    .has_zeros = w.spec.shift == Shift::kZeroPoints,
                    .bias = on_device<const char>(problem.bias.value_or(Matrix{})),
                    .y = on_device<char>(problem.y),
                    .by_rank_fragments = Divisor(plan.rank_fragments),
                    .by_token_tiles = Divisor(plan.token_tiles)};
  ONCHIP_TRY(encode_rows(x, plan.tokens, params.x));
  params.plan.stages_y &= can_encode_rows(problem.y);
  if (params.plan.stages_y) ONCHIP_TRY(encode_rows(problem.y, plan.tokens, params.staged_y));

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
