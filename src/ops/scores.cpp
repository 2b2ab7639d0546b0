#include "ops/scores.h"

#include <vector>

#include "ops/backends.h"
#include "ops/score_checks.h"
#include "reference/scores.h"

namespace onchip::ops {
namespace {

constexpr const char* kKeyScores = "attention_key_scores";

bool are_the_same_elements(const Tensor& a, const Tensor& b) {
  for (int dim = 0; dim < a.shape.rank; ++dim) {
    if (a.shape[dim] > 1 && a.strides[dim] != b.strides[dim]) return false;
  }
  return a.data == b.data && a.dtype == b.dtype;
}

// Moves dimension `from` to `to`, which is not before it.
void move_dim(Tensor& tensor, int from, int to) {
  for (auto* values : {&tensor.shape.sizes, &tensor.strides}) {
    std::rotate(values->begin() + from, values->begin() + from + 1, values->begin() + to + 1);
  }
}

// Adds a dimension of size 1 before the last.
Tensor with_one_row(Tensor tensor) {
  const int added = tensor.shape.rank++;
  tensor.shape.sizes[added] = 1;
  tensor.strides[added] = 0;
  move_dim(tensor, added - 1, added);
  return tensor;
}

Tensor along(Tensor tensor, int dim) {
  move_dim(tensor, dim, tensor.shape.rank - 1);
  return tensor.shape.rank == 1 ? with_one_row(tensor) : tensor;
}

Status check_stats_scratch(Scratch scratch, const AttentionProblem& problem) {
  int64_t needed = 0;
  ONCHIP_TRY(key_scores_scratch_bytes(problem.q, needed));
  std::vector<Argument> others = {
      {kKeyScores, "q", problem.q}, {kKeyScores, "k", problem.k}, {kKeyScores, "out", problem.out}};
  if (problem.mask) others.push_back({kKeyScores, "mask", *problem.mask});
  return check_scratch(scratch, needed, others);
}

}  // namespace

Status softmax(const Tensor& x, int dim, const Tensor* mask, const Tensor& out,
               const ScoreOptions& options, Stream stream) {
  constexpr const char* kOp = "softmax";
  const Argument input{kOp, "x", x};
  const Argument output{kOp, "out", out};
  const int rank = x.shape.rank;
  ONCHIP_TRY(check_operand(input, kFloatDTypes, x.device));
  if (dim < -rank || dim >= rank) {
    return invalid_value(kOp, ": dim is ", dim, " but x has shape ", x.shape,
                         "; pass the index of one of its dimensions");
  }
  dim = (dim + rank) % rank;
  ONCHIP_TRY(check_options(kOp, options));
  if (options.causal != Causal::kNone && (rank < 2 || dim != rank - 1)) {
    return invalid_value(kOp, ": dim is ", dim, " of ", x.shape,
                         "; with causal, pass x as [..., queries, keys] and the last dim");
  }
  ONCHIP_TRY(check_output(output, x.dtype, x.device, x.shape, "x's"));
  if (!are_the_same_elements(x, out)) ONCHIP_TRY(check_apart(output, input));
  SoftmaxProblem problem{along(x, dim), {}, along(out, dim), options, stream};
  ONCHIP_TRY(broadcast_mask(mask, output, x.shape, problem.mask));
  if (problem.mask) problem.mask = along(*problem.mask, dim);

  const Backend* backend = nullptr;
  ONCHIP_TRY(find_backend(x.device, backend));
  if (x.shape.empty()) return Status::ok();
  if (!selects_reference(out)) return backend->softmax(problem);
  reference::softmax(problem);
  return Status::ok();
}

Status key_scores_scratch_bytes(const Tensor& q, int64_t& num_bytes) {
  ONCHIP_TRY(check_tokens({kKeyScores, "q", q}, kFloatDTypes, q.device));
  const Backend* backend = nullptr;
  ONCHIP_TRY(find_backend(q.device, backend));
  num_bytes = backend->key_scores_scratch_bytes(q.shape[0] * q.shape[1] * q.shape[2]);
  return Status::ok();
}

Status attention_probs(const Tensor& q, const Tensor& k, const Tensor* mask, const Tensor& out,
                       Reduce reduce, const ScoreOptions& options, Scratch scratch, Stream stream) {
  const bool reduces = reduce != Reduce::kNone;
  const char* op = reduces ? kKeyScores : "attention_probs";
  const Argument queries{op, "q", q};
  const Argument keys{op, "k", k};
  const Argument output{op, "out", out};
  ONCHIP_TRY(check_queries_and_keys(queries, keys));
  ONCHIP_TRY(check_options(op, options));
  const Shape scores{q.shape[0], q.shape[1], q.shape[2], k.shape[2]};
  ONCHIP_TRY(
      reduces ? check_output(output, DType::kFloat32, q.device, {scores[0], scores[1], scores[3]},
                             "[batch, heads, keys]")
              : check_output(output, q.dtype, q.device, scores, "[batch, heads, queries, keys]"));
  ONCHIP_TRY(check_apart(output, queries));
  ONCHIP_TRY(check_apart(output, keys));
  AttentionProblem problem{q,      k,       {},     reduces ? with_one_row(out) : out,
                           reduce, options, stream, scratch.data};
  ONCHIP_TRY(broadcast_mask(mask, output, scores, problem.mask));

  const Backend* backend = nullptr;
  ONCHIP_TRY(find_backend(q.device, backend));
  if (out.shape.empty()) return Status::ok();
  if (reduces) ONCHIP_TRY(check_stats_scratch(scratch, problem));
  if (!selects_reference(out)) return backend->attention_probs(problem);
  reference::attention_probs(problem);
  return Status::ok();
}

}  // namespace onchip::ops
