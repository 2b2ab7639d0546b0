#include "cuda/linear_portable/linear.h"

#include <tuple>

#include "cuda/gemm/reorder.h"
#include "cuda/linear/linear.h"
#include "cuda/linear_portable/params.h"
#include "cuda/plan/cache.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/token_parts.h"

namespace onchip::cuda {
namespace {

using OptionalPlan = std::optional<PortableLinearPlan>;

OptionalPlan find_plan(const LinearShape& shape, const PortableLimits& limits,
                       const DeviceInfo& device) {
  return cached_plan(std::tuple(shape, limits, device.index),
                     [&] { return plan_portable_linear(shape, limits, device); });
}

// The plan that the options ask for.
OptionalPlan plan_for(const LinearProblem& problem, bool has_scratch, const DeviceInfo& device) {
  const LinearShape shape = shape_of(problem);
  PortableLimits limits{.num_parts = problem.options.split_k};
  if (problem.options.batch_invariant) {
    const OptionalPlan model = find_plan(invariant_shape(shape), limits, device);
    if (!model) return std::nullopt;
    limits = {.num_parts = model->split.num_parts(), .teams = model->split.teams};
  }
  limits.has_scratch = has_scratch;
  return find_plan(shape, limits, device);
}

int64_t scratch_bytes_of(const OptionalPlan& plan, const LinearProblem& problem) {
  if (!plan || plan->x_source != XSource::kScratch) return 0;
  return std::min(problem.x.rows, most_launch_tokens(plan->tokens)) * plan->num_units *
         kUnitRowBytes;
}

}  // namespace

Status launch_plan(const LinearProblem& problem, const PortableLinearPlan& plan,
                   const DeviceInfo& device) {
  Matrix x = problem.x;
  if (plan.x_source == XSource::kScratch) {
    ONCHIP_TRY(reorder_x(problem, plan.num_units * kUnitRowBytes, device, x));
  }
  const PackedWeight& w = problem.w;
  const bool overlap = problem.options.overlap && device.can_overlap;
  const linear_portable::Params params{
      .plan = plan,
      .m = static_cast<int>(x.rows),
      .n = static_cast<int>(w.spec.n),
      .k = static_cast<int>(x.cols),
      .w = on_device(w),
      .turn_record_bytes = layout_of(w.spec, w.packing).record_offset(plan.split.teams, 0),
      .has_zeros = w.spec.shift == Shift::kZeroPoints,
      .loads_early = overlap && w.settled,
      .x = on_device<const uint16_t>(x),
      .bias = on_device<const char>(problem.bias.value_or(Matrix{})),
      .residual = on_device<const uint16_t>(problem.fusions.residual.value_or(Matrix{})),
      .y = output_on_device(problem.y, problem.fusions.activation),
      .by_team_warps = Divisor(plan.team_warps),
      .by_band_blocks = Divisor(plan.band_blocks)};
  const auto find = x.dtype == DType::kFloat16 ? linear_portable::float16_kernel
                                               : linear_portable::bfloat16_kernel;
  const Launch config{.kernel = find(plan.tile, w.packing.run_length),
                      .grid = dim3(plan.num_columns * plan.band_blocks, plan.num_bands(params.m)),
                      .num_threads = plan.num_warps() * kWarpSize,
                      .shared_bytes = plan.shared_bytes,
                      .overlap = overlap,
                      .stream = static_cast<cudaStream_t>(problem.stream)};
  ONCHIP_TRY(lift_limits(config.kernel, Carveout::kShared, device));
  return launch(config, &params);
}

int64_t portable_linear_scratch_bytes(const LinearProblem& problem, const DeviceInfo& device) {
  return scratch_bytes_of(plan_for(problem, /*has_scratch=*/true, device), problem);
}

Status portable_linear(const LinearProblem& problem, const DeviceInfo& device) {
  OptionalPlan plan = plan_for(problem, /*has_scratch=*/true, device);
  if (scratch_bytes_of(plan, problem) > problem.options.scratch.num_bytes) {
    plan = plan_for(problem, /*has_scratch=*/false, device);
  }
  if (plan) return launch_in_parts(problem, *plan, device);
  return invalid_value("linear: split_k is ", problem.options.split_k,
                       ", which this GPU cannot make from the warps of a block; pass 1 to 16, 32 ",
                       "or 64");
}

}  // namespace onchip::cuda
