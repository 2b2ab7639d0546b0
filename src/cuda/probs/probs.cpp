#include "cuda/probs/probs.h"

#include <limits>

#include "core/math.h"
#include "cuda/plan/cache.h"
#include "cuda/probs/params.h"
#include "cuda/probs_portable/probs.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/tensor_map.h"

namespace onchip::cuda {
namespace {

Status check_limits(const AttentionProblem& problem) {
  const char* op = problem.reduce == Reduce::kNone ? "attention_probs" : "attention_key_scores";
  const Shape& q = problem.q.shape;
  ONCHIP_TRY(check_head({op, "q", problem.q}));
  const int64_t length = std::max(q[2], problem.k.shape[2]);
  if (length > kMaxScoreLength || q[0] * q[1] > kMaxScoreLength / ceil_div(length, kTileQueries)) {
    return unsupported(op, ": q has shape ", q, " and k ", problem.k.shape,
                       "; on a GPU pass at most ", kMaxScoreLength,
                       " tokens, and as many tiles of ", kTileQueries, " tokens in all heads");
  }
  for (const Argument& each : {Argument{op, "q", problem.q}, Argument{op, "k", problem.k}}) {
    if (each.tensor.shape.empty() || can_encode_tokens(each.tensor)) continue;
    const auto& strides = each.tensor.strides;
    return unsupported(
        each, " lies at ", each.tensor.data, " with strides ",
        Shape{strides[0], strides[1], strides[2], strides[3]},
        "; on a GPU pass contiguous tokens that are aligned to 16 bytes, with no negative stride");
  }
  return check_mask(op, problem.mask);
}

}  // namespace

int64_t key_scores_scratch_bytes(int64_t num_rows) {
  return num_rows * int64_t{sizeof(SavedStats)};
}

ProbsShape shape_of(const AttentionProblem& problem) {
  const Shape& q = problem.q.shape;
  const ScoreOptions& options = problem.options;
  return {.pass = problem.reduce == Reduce::kNone ? Pass::kProbs : Pass::kStatsAndFold,
          .num_heads = static_cast<int>(q[0] * q[1]),
          .group_heads = static_cast<int>(q[1] / problem.k.shape[1]),
          .num_queries = static_cast<int>(q[2]),
          .num_keys = static_cast<int>(problem.k.shape[2]),
          .head_dim = static_cast<int>(q[3]),
          .general = is_general(options, problem.mask),
          .causal = options.causal != Causal::kNone,
          .aligned = problem.reduce != Reduce::kNone || can_encode_tokens(problem.out)};
}

ProbsTask task_of(const AttentionProblem& problem) {
  const Shape& q = problem.q.shape;
  const Shape& k = problem.k.shape;
  return {.rule = score_rule(problem.options, problem.mask, q[2], k[2], 2),
          .batch_heads = static_cast<int>(q[1]),
          .by_batch_heads = Divisor(static_cast<int>(q[1])),
          .by_group_heads = Divisor(static_cast<int>(q[1] / k[1])),
          .num_keys = static_cast<int>(k[2]),
          .head_dim = static_cast<int>(q[3]),
          .reduce = problem.reduce,
          .out = problem.out.data,
          .out_strides = strides_of(problem.out),
          .mask_strides = problem.mask ? strides_of(*problem.mask) : HeadStrides{},
          .stats = static_cast<SavedStats*>(problem.scratch)};
}

Status launch_plan(const AttentionProblem& problem, const ProbsPlan& plan,
                   const DeviceInfo& device) {
  const ProbsShape shape = shape_of(problem);
  const int64_t out_bytes = int64_t{2} * shape.num_heads * shape.num_queries * shape.num_keys;
  ProbsParams params{{.out_is_aligned = problem.reduce == Reduce::kNone && shape.aligned,
                      .out_outgrows_cache = out_bytes > device.l2_bytes,
                      .plan = plan},
                     task_of(problem)};
  const bool transposes = plan.kernel.transposes();
  if (transposes) {
    params.rule.band = params.rule.band.transposed();
    params.num_keys = shape.num_queries;
  }
  if (shape.num_queries > 0)
    ONCHIP_TRY(encode_tokens(transposes ? problem.k : problem.q, kTileQueries, params.q));
  ONCHIP_TRY(encode_tokens(transposes ? problem.q : problem.k, plan.kernel.keys, params.k));
  if (params.out_is_aligned) ONCHIP_TRY(encode_tokens(problem.out, kWarpQueries, params.out_map));

  const void* kernel = problem.q.dtype == DType::kFloat16 ? float16_probs_kernel(plan.kernel)
                                                          : bfloat16_probs_kernel(plan.kernel);
  ONCHIP_TRY(lift_limits(kernel, Carveout::kShared, device));
  return launch({.kernel = kernel,
                 .grid = dim3(plan.schedule.num_clusters * plan.schedule.num_ranks),
                 .num_threads = (plan.schedule.teams + 1) * kGroupWarps * kWarpSize,
                 .cluster_size = plan.cluster_size,
                 .shared_bytes = plan.shared_bytes,
                 .overlap = problem.options.overlap,
                 .stream = static_cast<cudaStream_t>(problem.stream)},
                &params);
}

Status attention_probs(const AttentionProblem& problem, const DeviceInfo& device) {
  ONCHIP_TRY(check_limits(problem));
  if (device.portable) return portable_attention_probs(problem, device);
  const ProbsShape shape = shape_of(problem);
  for (const ProbsPlan& plan :
       cached_plan(std::pair(shape, device.index), [&] { return plan_probs(shape, device); })) {
    ONCHIP_TRY(launch_plan(problem, plan, device));
  }
  return Status::ok();
}

}  // namespace onchip::cuda
