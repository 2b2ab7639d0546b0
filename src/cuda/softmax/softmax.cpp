#include "cuda/softmax/softmax.h"

#include <cstdlib>
#include <tuple>

#include "cuda/plan/cache.h"
#include "cuda/runtime/launch.h"
#include "cuda/softmax/params.h"

namespace onchip::cuda {
namespace {

int64_t col_stride(const Tensor& tensor) { return tensor.strides[tensor.shape.rank - 1]; }

// y's distance from x, as if it were a tensor.
Tensor difference(const Tensor& x, Tensor y) {
  y.data =
      std::bit_cast<void*>(std::bit_cast<uintptr_t>(y.data) - std::bit_cast<uintptr_t>(x.data));
  for (int dim = 0; dim < x.shape.rank - 1; ++dim) y.strides[dim] -= x.strides[dim];
  return y;
}

RowOrder order_of(const SoftmaxProblem& p, const RowMap& rows, int64_t cols) {
  const int run = kVectorBytes / size_of(p.x.dtype);
  if (col_stride(p.x) == 1 && rows_are_aligned(difference(p.x, p.y), run)) {
    return cols % run == 0 && rows_are_aligned(p.x, run) ? RowOrder::kAligned
                                                         : RowOrder::kUnaligned;
  }
  const bool rows_are_closer = std::abs(rows.first_step().y) < std::abs(col_stride(p.y));
  return rows.num_rows() > 1 && rows_are_closer ? RowOrder::kSideBySide : RowOrder::kStrided;
}

}  // namespace

SoftmaxShape shape_of(const SoftmaxProblem& problem) {
  const RowMap rows(problem);
  const int64_t cols = problem.x.shape[problem.x.shape.rank - 1];
  return {.rows = rows.num_rows(),
          .cols = static_cast<int>(cols),
          .element_bytes = size_of(problem.x.dtype),
          .order = order_of(problem, rows, cols),
          .masked = problem.mask || problem.options.causal != Causal::kNone};
}

Status launch_plan(const SoftmaxProblem& problem, const SoftmaxPlan& plan,
                   const DeviceInfo& device) {
  const Tensor& x = problem.x;
  const int64_t cols = x.shape[x.shape.rank - 1];
  const bool causal = problem.options.causal != Causal::kNone;
  const int run = plan.tile.run_length(size_of(x.dtype));
  SoftmaxParams params{.plan = plan,
                       .cluster_rows = plan.cluster_rows(),
                       .rule = score_rule(problem.options, problem.mask,
                                          causal ? x.shape[x.shape.rank - 2] : 1, cols, run),
                       .rows = RowMap(problem),
                       .cols = static_cast<int>(cols),
                       .x = x.data,
                       .y = problem.y.data,
                       .x_col_stride = col_stride(x),
                       .y_col_stride = col_stride(problem.y)};
  params.rule.mask.in_runs &= rows_are_aligned(x, run);
  const void* kernel = device.portable ? portable_softmax_kernel(x.dtype, plan.tile)
                                       : hopper_softmax_kernel(x.dtype, plan.tile);
  ONCHIP_TRY(lift_limits(kernel, Carveout::kCache, device));
  const int row_blocks = x.data == problem.y.data ? 1 : plan.num_slices;
  for (const Relay relay : launches_for(row_blocks > 1)) {
    params.relay = relay;
    ONCHIP_TRY(launch({.kernel = kernel,
                       .grid = dim3(plan.num_clusters * plan.cluster_size * row_blocks),
                       .num_threads = plan.num_warps * kWarpSize,
                       .cluster_size = plan.cluster_size,
                       .shared_bytes = plan.shared_bytes,
                       .overlap = problem.options.overlap && device.can_overlap,
                       .stream = static_cast<cudaStream_t>(problem.stream)},
                      &params));
  }
  return Status::ok();
}

Status softmax(const SoftmaxProblem& problem, const DeviceInfo& device) {
  const Shape& sizes = problem.x.shape;
  const bool causal = problem.options.causal != Causal::kNone;
  if (std::max(sizes[sizes.rank - 1], causal ? sizes[sizes.rank - 2] : 0) > kMaxScoreLength) {
    return unsupported("softmax: on a GPU a row, and with causal a column, has at most ",
                       kMaxScoreLength, " elements; x, with dim last, has shape ", sizes);
  }
  ONCHIP_TRY(check_mask("softmax", problem.mask));
  const SoftmaxShape shape = shape_of(problem);
  const SoftmaxPlan plan = cached_plan(std::tuple(shape, device.index, device.portable),
                                       [&] { return plan_softmax(shape, device); });
  return launch_plan(problem, plan, device);
}

}  // namespace onchip::cuda
