#include "cuda/attention/attention.h"

#include "cuda/attention/task.h"
#include "cuda/decode/decode.h"
#include "cuda/plan/cache.h"
#include "cuda/prefill/prefill.h"

namespace onchip::cuda {
namespace {

constexpr int kRun = kVectorBytes / 2;
constexpr int kMostItemRows = 256;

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
  if (problem.q.dtype == DType::kFloat32) {
    return invalid_type(op, ": q is float32; on a GPU pass float16 or bfloat16");
  }
  ONCHIP_TRY(check_cache({op, problem.paged ? "k_pages" : "k", problem.k}));
  ONCHIP_TRY(check_cache({op, problem.paged ? "v_pages" : "v", problem.v}));
  const Shape& q = problem.q.shape;
  const Shape& k = problem.k.shape;
  // A packed sequence can waste up to an item in each head.
  const int64_t num_rows =
      q[1] * (q[0] * q[2] + (problem.packed ? kMostItemRows * problem.num_sequences() : 0));
  if (std::max({num_rows, problem.most_keys(), k[0], k[2]}) > kMaxScoreLength) {
    return unsupported(
        op, ": q has shape ", q, ", the keys ", k, " and a sequence up to ", problem.most_keys(),
        " of them; on a GPU pass at most ", kMaxScoreLength,
        " keys and pages, and as many queries in all heads, where a packed sequence counts for ",
        kMostItemRows, " more");
  }
  return check_mask(op, problem.mask);
}

}  // namespace

int64_t attention_scratch_bytes(const Tensor& q, const Tensor& v, const DeviceInfo& device) {
  // The call itself refuses what lies outside.
  const auto within = [](int64_t size, int64_t most) {
    return static_cast<int>(std::clamp<int64_t>(size, 1, most));
  };
  const AttentionShape shape{
      .group_heads = within(q.shape[1] / std::max<int64_t>(v.shape[1], 1), kMaxScoreLength),
      .num_queries = within(q.shape[2], kMaxScoreLength),
      .key_dim = within(q.shape[3], kMaxHeadDim),
      .value_dim = within(v.shape[3], kMaxHeadDim)};
  return cached_plan(std::pair(shape, device.index),
                     [&] { return decode_scratch_bytes(shape, device); });
}

Status launch_plan(const AttendProblem& problem, const AttentionPlan& plan,
                   const DeviceInfo& device) {
  return std::visit([&](const auto& each) { return launch_plan(problem, each, device); }, plan);
}

Status attention(const AttendProblem& problem, const DeviceInfo& device) {
  if (problem.out.shape.empty() && !problem.lse) return Status::ok();
  ONCHIP_TRY(check_limits(problem));
  const AttentionShape shape = shape_of(problem);
  const auto plan = [&] { return plan_attention(shape, device); };
  return launch_plan(problem, cached_plan(std::pair(shape, device.index), plan), device);
}

}  // namespace onchip::cuda
