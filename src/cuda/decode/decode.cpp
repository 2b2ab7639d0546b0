#include "cuda/decode/decode.h"

#include "cuda/decode/params.h"
#include "cuda/runtime/launch.h"

namespace onchip::cuda {
namespace {

constexpr int kRun = kVectorBytes / 2;

int64_t rows_of_key_head(const Tensor& q, const Tensor& v) {
  return q.shape[2] * (q.shape[1] / std::max<int64_t>(v.shape[1], 1));
}

DecodePlan plan_of(const Tensor& q, const Tensor& v, const DeviceInfo& device) {
  const auto dim_of = [](const Tensor& tensor) {
    return static_cast<int>(std::min<int64_t>(tensor.shape[3], kMaxHeadDim));
  };
  return plan_decode(rows_of_key_head(q, v), dim_of(q), dim_of(v), device);
}

Status check_cache(const Argument& cache) {
  const Tensor& tensor = cache.tensor;
  ONCHIP_TRY(check_head(cache));
  if (tensor.shape.empty() || rows_are_aligned(tensor, kRun)) return Status::ok();
  const auto& strides = tensor.strides;
  return unsupported(cache, " lies at ", tensor.data, " with strides ",
                     Shape{strides[0], strides[1], strides[2], strides[3]},
                     "; on a GPU pass contiguous tokens that are aligned to 16 bytes");
}

Status check_limits(const AttendProblem& problem) {
  const char* op = problem.op();
  if (problem.packed) {
    return unsupported(op,
                       ": packed sequences do not run on a GPU; pass a padded batch and a mask");
  }
  if (problem.q.dtype == DType::kFloat32) {
    return invalid_type(op, ": q is float32; on a GPU pass float16 or bfloat16");
  }
  ONCHIP_TRY(check_cache({op, problem.paged ? "k_pages" : "k", problem.k}));
  ONCHIP_TRY(check_cache({op, problem.paged ? "v_pages" : "v", problem.v}));
  const Shape& q = problem.q.shape;
  if (std::max({q[0] * q[1] * q[2], problem.most_keys(), problem.k.shape[2]}) > kMaxScoreLength) {
    return unsupported(op, ": q has shape ", q, " and a sequence up to ", problem.most_keys(),
                       " keys; on a GPU pass at most ", kMaxScoreLength,
                       " keys, and as many queries in all");
  }
  return check_mask(op, problem.mask);
}

template <class T>
HeadTensor<T> by_head(const Tensor& tensor) {
  return {static_cast<T*>(tensor.data), strides_of(tensor)};
}

IndexMatrix as_matrix(const Tensor& tensor) {
  return {tensor.data, tensor.strides[0], tensor.shape.rank > 1 ? tensor.strides[1] : 0,
          tensor.dtype == DType::kInt64};
}

DecodeParams params_of(const AttendProblem& problem, const DeviceInfo& device) {
  const Shape& keys = problem.k.shape;
  const auto num_rows = static_cast<int>(rows_of_key_head(problem.q, problem.v));
  const auto group_heads = static_cast<int>(problem.group_heads());
  const int head_items = ceil_div(num_rows, kItemRows);
  return {
      .plan = plan_of(problem.q, problem.v, device),
      .options = problem.options,
      .rule = score_rule(problem.options, problem.mask, problem.q.shape[2], problem.most_keys(), 1),
      .q = by_head<const uint16_t>(problem.q),
      .k = by_head<const uint16_t>(problem.k),
      .v = by_head<const uint16_t>(problem.v),
      .out = by_head<uint16_t>(problem.out),
      .lse = by_head<float>(problem.lse.value_or(Tensor{})),
      .mask_strides = strides_of(problem.mask.value_or(Tensor{})),
      .page_table = problem.paged ? as_matrix(problem.paged->page_table) : IndexMatrix{},
      .lengths = problem.paged ? as_matrix(problem.paged->lengths) : IndexMatrix{},
      .scratch = static_cast<float*>(problem.scratch.data),
      .num_pages = keys[0],
      .batch = static_cast<int>(problem.q.shape[0]),
      .most_keys = static_cast<int>(problem.most_keys()),
      .slots = static_cast<int>(keys[2]),
      .key_dim = static_cast<int>(keys[3]),
      .value_dim = static_cast<int>(problem.v.shape[3]),
      .group_heads = group_heads,
      .num_rows = num_rows,
      .head_items = head_items,
      .sequence_items = head_items * static_cast<int>(keys[1]),
      .by_slots = Divisor(static_cast<int>(keys[2])),
      .by_group_heads = Divisor(group_heads),
      .by_head_items = Divisor(head_items)};
}

}  // namespace

int64_t attention_scratch_bytes(const Tensor& q, const Tensor& v, const DeviceInfo& device) {
  return plan_of(q, v, device).scratch_bytes();
}

Status attention(const AttendProblem& problem, const DeviceInfo& device) {
  ONCHIP_TRY(check_limits(problem));
  const DecodeParams params = params_of(problem, device);
  const DecodePlan& plan = params.plan;
  const DecodeKernels kernels = decode_kernels(problem.q.dtype, params.value_dim);
  for (const void* kernel : {kernels.attend, kernels.merge}) {
    const bool merges = kernel == kernels.merge;
    ONCHIP_TRY(lift_limits(kernel, Carveout::kShared, device));
    ONCHIP_TRY(launch({.kernel = kernel,
                       .grid = dim3(plan.num_blocks),
                       .num_threads = (merges ? plan.part_rows : plan.num_warps) * kWarpSize,
                       .shared_bytes = merges ? 0 : plan.shared_bytes,
                       .overlap = problem.options.overlap && device.can_overlap,
                       .stream = static_cast<cudaStream_t>(problem.stream)},
                      &params));
  }
  return Status::ok();
}

}  // namespace onchip::cuda
