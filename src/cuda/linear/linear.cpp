#include "cuda/linear/linear.h"

#include <limits>
#include <tuple>

#include "cuda/gemm/gemm.h"
#include "cuda/linear/kernel_table.h"
#include "cuda/linear/params.h"
#include "cuda/plan/cache.h"
#include "cuda/plan/planner.h"
#include "cuda/plan/route.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/tensor_map.h"
#include "cuda/runtime/token_parts.h"

namespace onchip::cuda {
namespace {

LinearParams params_of(const LinearProblem& problem, const LinearPlan& plan) {
  const PackedWeight& w = problem.w;
  const DeviceNorm norm = on_device(problem.fusions.norm, problem.fusions.norm_eps);
  return {.plan = plan,
          .m = static_cast<int>(problem.x.rows),
          .n = static_cast<int>(w.spec.n),
          .k = static_cast<int>(w.spec.k),
          .w = on_device(w),
          .has_zeros = w.spec.shift == Shift::kZeroPoints,
          .x = on_device<const uint16_t>(problem.x),
          .norm = norm,
          .per_input = static_cast<float>(norm.per_element),
          .eps = static_cast<float>(norm.eps),
          .bias = on_device<const char>(problem.bias.value_or(Matrix{})),
          .residual = on_device<const uint16_t>(problem.fusions.residual.value_or(Matrix{})),
          .y = output_on_device(problem.y, problem.fusions.activation),
          .by_team_warps = Divisor(plan.team_warps),
          .by_cluster_size = Divisor(plan.cluster_size),
          .by_block_units = Divisor(plan.block_units)};
}

Status map_x(const Matrix& x, LinearParams& params) {
  const LinearPlan& plan = params.plan;
  const int box_tokens = plan.x_unit_bytes / kUnitRowBytes;
  const int64_t num_chunks = x.cols / kChunkInputs;
  const int64_t row_bytes = 2 * (x.rows > 1 ? x.row_stride : x.cols);
  ONCHIP_TRY(encode_swizzled(x.data,
                             {{.size = kChunkInputs, .stride_bytes = 2, .box = kChunkInputs},
                              {.size = x.rows, .stride_bytes = row_bytes, .box = box_tokens},
                              {.size = std::max<int64_t>(num_chunks, 1),
                               .stride_bytes = kChunkBytes,
                               .box = kUnitChunks * plan.teams}},
                             params.x_chunks));
  params.partial_chunk = std::numeric_limits<int>::max();
  if (x.cols % kChunkInputs == 0) return Status::ok();
  params.partial_chunk = static_cast<int>(num_chunks);
  return encode_rows(x, box_tokens, params.x_rows);
}

Status find_kernel(const LinearProblem& problem, const LinearPlan& plan, const DeviceInfo& device,
                   const void*& kernel) {
  const KernelVariant variant{.tile = plan.tile,
                              .run_length = problem.w.packing.run_length,
                              .has_zeros = problem.w.spec.shift == Shift::kZeroPoints,
                              .streams_x = plan.x_path == XPath::kStreamed,
                              .norms = plan.norms};
  kernel = problem.x.dtype == DType::kFloat16 ? float16_linear_kernel(variant)
                                              : bfloat16_linear_kernel(variant);
  return lift_limits(kernel, Carveout::kShared, device);
}

Route find_route(const LinearProblem& problem, const DeviceInfo& device) {
  const LinearShape shape = shape_of(problem);
  const RouteOptions options{problem.options.split_k, problem.options.batch_invariant,
                             problem.w.packing.mapped};
  return cached_plan(std::tuple(shape, options, device.index),
                     [&] { return plan_route(shape, options, device); });
}

Status no_plan(const LinearProblem& problem, const DeviceInfo& device) {
  const int split_k = problem.options.split_k;
  LinearShape short_k = shape_of(problem);
  short_k.num_units = 1;
  if (!plan_linear(short_k, {.num_parts = split_k}, device)) {
    return invalid_value("linear: split_k is ", split_k, ", which this GPU cannot make from the ",
                         "blocks of a cluster and their warps; pass a power of two up to 64");
  }
  const bool split_is_fixed = split_k > 0 || problem.options.batch_invariant;
  return unsupported(
      "linear: K = ", short_k.k, " is too long for ",
      problem.w.packing.mapped ? "an act-order weight" : "x without 16-byte aligned rows",
      ", since x must then fit in shared memory; ",
      split_is_fixed ? "raise split_k" : "cut the layer along K");
}

int64_t scratch_bytes_of(const GemmPlan& plan, const LinearProblem& problem) {
  return std::min(problem.x.rows, most_launch_tokens(plan.tokens)) * plan.ordered_row_bytes;
}

bool takes_gemm(const Route& route, const LinearProblem& problem) {
  return route.gemm && scratch_bytes_of(*route.gemm, problem) <= problem.options.scratch.num_bytes;
}

}  // namespace

LinearShape shape_of(const LinearProblem& problem) {
  const PackedLayout layout = layout_of(problem.w.spec, problem.w.packing);
  return {.m = planned_tokens(problem.x.rows),
          .k = problem.w.spec.k,
          .num_tiles = layout.num_tiles,
          .num_units = layout.num_units,
          .run_length = layout.run_length,
          .record_bytes = layout.record_bytes,
          .streamable = !problem.w.packing.mapped && can_encode_rows(problem.x),
          .norms = problem.fusions.norm.has_value()};
}

bool kernel_norms(const LinearProblem& problem, const DeviceInfo& device) {
  const Matrix weights = problem.fusions.norm.value_or(Matrix{});
  // In another type they would be rounded, and the larger batches' bits are not the same.
  return weights.dtype == problem.x.dtype && can_encode_rows(weights) &&
         problem.x.rows <= kMaxBlockTokens && !problem.options.batch_invariant &&
         !problem.fusions.residual && shape_of(problem).streamable &&
         find_route(problem, device).small_batch;
}

Status launch_plan(const LinearProblem& problem, const LinearPlan& plan, const DeviceInfo& device) {
  Launch config{
      .grid = dim3(plan.num_clusters * plan.cluster_size, ceil_div(problem.x.rows, plan.tokens)),
      .num_threads = plan.num_warps() * kWarpSize,
      .cluster_size = plan.cluster_size,
      .shared_bytes = plan.shared_bytes,
      .overlap = problem.options.overlap,
      .stream = static_cast<cudaStream_t>(problem.stream)};
  ONCHIP_TRY(find_kernel(problem, plan, device, config.kernel));
  LinearParams params = params_of(problem, plan);
  if (plan.x_path == XPath::kStreamed) ONCHIP_TRY(map_x(problem.x, params));
  return launch(config, &params);
}

int64_t linear_scratch_bytes(const LinearProblem& problem, const DeviceInfo& device) {
  if (problem.x.rows <= kMaxBlockTokens) return 0;
  const Route route = find_route(problem, device);
  return route.gemm ? scratch_bytes_of(*route.gemm, problem) : 0;
}

Status check_linear(const LinearProblem& problem, const DeviceInfo& device) {
  const Route route = find_route(problem, device);
  return takes_gemm(route, problem) || route.small_batch ? Status::ok() : no_plan(problem, device);
}

Status linear(const LinearProblem& problem, const DeviceInfo& device) {
  const Route route = find_route(problem, device);
  if (takes_gemm(route, problem)) return launch_in_parts(problem, *route.gemm, device);
  if (route.small_batch) return launch_in_parts(problem, *route.small_batch, device);
  return no_plan(problem, device);
}

}  // namespace onchip::cuda
