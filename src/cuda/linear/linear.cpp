#include "cuda/linear/linear.h"

#include <map>
#include <set>
#include <tuple>

#include "cuda/linear/kernel_table.h"
#include "cuda/linear/params.h"
#include "cuda/plan/planner.h"
#include "cuda/runtime/launch.h"

namespace onchip::cuda {
namespace {

constexpr int64_t kMaxGridY = 65535;
constexpr size_t kMaxCachedPlans = 4096;
// Batch invariance splits k as the planner would for this many tokens.
constexpr int64_t kInvariantTokens = 16;

// Whether every row is contiguous and made of whole, aligned pieces of `num_bytes`.
bool rows_are_pieces(const Matrix& matrix, int64_t num_bytes) {
  const int64_t piece = num_bytes / size_of(matrix.dtype);
  return matrix.col_stride == 1 && matrix.cols % piece == 0 &&
         (matrix.rows == 1 || matrix.row_stride % piece == 0) &&
         reinterpret_cast<uintptr_t>(matrix.data) % num_bytes == 0;
}

template <class T>
DeviceMatrix<T> on_device(const Matrix& matrix, int64_t first_row) {
  const int element_bytes = size_of(matrix.dtype);
  void* first = static_cast<char*>(matrix.data) + first_row * matrix.row_stride * element_bytes;
  return {.data = static_cast<T*>(first),
          .row_stride = matrix.row_stride,
          .col_stride = matrix.col_stride,
          .dtype = matrix.dtype,
          .element_bytes = element_bytes,
          .in_pairs = element_bytes == 2 && rows_are_pieces(matrix, 4)};
}

LinearParams params_of(const LinearProblem& problem, const LinearPlan& plan, int64_t first_token,
                       int64_t num_tokens) {
  const PackedWeight& w = problem.w;
  const PackedLayout layout = layout_of(w.spec, w.packing);
  const auto* buffer = static_cast<const char*>(w.data);
  const auto* map = reinterpret_cast<const int32_t*>(buffer + layout.map_offset);
  const auto reciprocal = [](int value) { return 1.0F / static_cast<float>(std::max(value, 1)); };
  return {.plan = plan,
          .m = static_cast<int>(num_tokens),
          .n = static_cast<int>(w.spec.n),
          .k = static_cast<int>(w.spec.k),
          .records = buffer,
          .slot_of_input = w.packing.mapped ? map : nullptr,
          .record_bytes = layout.record_bytes,
          .zeros_offset = layout.zeros_offset,
          .scales = scale_format(w.spec.scale_dtype),
          .settled = w.settled,
          .x = on_device<const uint16_t>(problem.x, first_token),
          .bias = on_device<const char>(problem.bias.value_or(Matrix{}), 0),
          .y = on_device<char>(problem.y, first_token),
          .per_team_warps = reciprocal(plan.team_warps),
          .per_cluster_size = reciprocal(plan.cluster_size),
          .per_block_units = reciprocal(plan.block_units)};
}

Status find_kernel(const LinearProblem& problem, const LinearPlan& plan, const DeviceInfo& device,
                   const void*& kernel) {
  const KernelVariant variant{.tile = plan.tile,
                              .run_length = problem.w.packing.run_length,
                              .has_zeros = problem.w.spec.shift == Shift::kZeroPoints,
                              .streams_x = plan.x_path == XPath::kStreamed};
  kernel = problem.x.dtype == DType::kFloat16 ? float16_linear_kernel(variant)
                                              : bfloat16_linear_kernel(variant);
  thread_local std::set<std::pair<int, const void*>> prepared;
  if (prepared.contains({problem.w.device.index, kernel})) return Status::ok();
  ONCHIP_TRY(lift_limits(kernel, device));
  prepared.insert({problem.w.device.index, kernel});
  return Status::ok();
}

std::optional<LinearPlan> cached_plan(const LinearShape& shape, const SplitLimits& limits,
                                      int index, const DeviceInfo& device) {
  thread_local std::map<std::tuple<LinearShape, SplitLimits, int>, std::optional<LinearPlan>> plans;
  if (plans.size() > kMaxCachedPlans) plans.clear();
  const std::tuple key(shape, limits, index);
  auto found = plans.find(key);
  if (found == plans.end()) found = plans.emplace(key, plan_linear(shape, limits, device)).first;
  return found->second;
}

Status no_plan(const LinearShape& shape, int split_k) {
  if (split_k > kMaxClusterSize || (shape.streamable && split_k > 0)) {
    return invalid_value("linear: split_k is ", split_k, ", which this GPU cannot make from the ",
                         "blocks of a cluster and their warps; pass 1 to 16, or a product such as ",
                         "32 or 64");
  }
  return unsupported("linear: K = ", shape.k, " is too long for act-order or unaligned x, which ",
                     "must fit in shared memory; ",
                     split_k > 0 ? "raise split_k" : "pass x with 16-byte aligned rows");
}

}  // namespace

LinearShape shape_of(const LinearProblem& problem) {
  const PackedLayout layout = layout_of(problem.w.spec, problem.w.packing);
  return {
      .m = planned_tokens(problem.x.rows),
      .k = problem.w.spec.k,
      .num_tiles = layout.num_tiles,
      .num_units = layout.num_units,
      .run_length = layout.run_length,
      .record_bytes = layout.record_bytes,
      .streamable = !problem.w.packing.mapped && rows_are_pieces(problem.x, kBulkCopyAlignment)};
}

Status plan_for(const LinearProblem& problem, const DeviceInfo& device, LinearPlan& plan) {
  const int index = problem.w.device.index;
  const LinearShape shape = shape_of(problem);
  SplitLimits limits{.num_parts = problem.options.split_k};
  if (problem.options.batch_invariant) {
    LinearShape any_batch = shape;
    any_batch.m = kInvariantTokens;
    any_batch.streamable = !problem.w.packing.mapped;
    const std::optional<LinearPlan> model = cached_plan(any_batch, limits, index, device);
    if (!model) return no_plan(any_batch, problem.options.split_k);
    limits = {.num_parts = model->num_parts, .cluster_size = model->cluster_size};
  }
  const std::optional<LinearPlan> found = cached_plan(shape, limits, index, device);
  if (!found) return no_plan(shape, problem.options.split_k);
  plan = *found;
  return Status::ok();
}

Status launch_linear(const LinearProblem& problem, const LinearPlan& plan,
                     const DeviceInfo& device) {
  Launch config{.num_threads = (plan.num_consumers + 1) * kWarpSize,
                .cluster_size = plan.cluster_size,
                .shared_bytes = plan.shared_bytes,
                .overlap = problem.options.overlap,
                .stream = static_cast<cudaStream_t>(problem.stream)};
  ONCHIP_TRY(find_kernel(problem, plan, device, config.kernel));
  const int64_t most_tokens = kMaxGridY * plan.tokens;
  for (int64_t first = 0; first < problem.x.rows; first += most_tokens) {
    const int64_t num_tokens = std::min(most_tokens, problem.x.rows - first);
    const LinearParams params = params_of(problem, plan, first, num_tokens);
    config.grid = dim3(plan.num_clusters * plan.cluster_size, ceil_div(num_tokens, plan.tokens));
    ONCHIP_TRY(launch(config, &params));
  }
  return Status::ok();
}

}  // namespace onchip::cuda
