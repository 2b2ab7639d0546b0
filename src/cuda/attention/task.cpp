#include "cuda/attention/task.h"

#include "cuda/plan/decode_plan.h"
#include "cuda/runtime/tensor_map.h"

namespace onchip::cuda {
namespace {

// Below it, a row that has seen no key would not notice its first.
constexpr double kLeastPlainScale = 1e-30;

template <class T>
HeadTensor<T> by_head(const Tensor& tensor) {
  return {static_cast<T*>(tensor.data), strides_of(tensor)};
}

IndexMatrix as_matrix(const Tensor& tensor) {
  const int words = size_of(tensor.dtype) / 4;
  return {tensor.as<int32_t>(), words * tensor.strides[0],
          tensor.shape.rank > 1 ? words * tensor.strides[1] : 0, words == 2};
}

Sequences sequences_of(const AttendProblem& problem) {
  if (problem.paged) return Sequences::kPaged;
  return problem.packed ? Sequences::kPacked : Sequences::kDense;
}

}  // namespace

DeviceAttendFusions on_device(const AttendFusions& fusions) {
  const Matrix inv_freq = row_of(fusions.inv_freq).value_or(Matrix{});
  return {.k = by_head<const uint16_t>(fusions.k.value_or(Tensor{})),
          .v = by_head<const uint16_t>(fusions.v.value_or(Tensor{})),
          .q_norm = on_device(row_of(fusions.q_norm), fusions.norm_eps),
          .k_norm = on_device(row_of(fusions.k_norm), fusions.norm_eps),
          .no_norm = {},
          .inv_freq = on_device<const float>(inv_freq),
          .num_turned = static_cast<int>(inv_freq.cols),
          .rope_factor = static_cast<float>(fusions.rope_factor)};
}

AttentionShape shape_of(const AttendProblem& problem) {
  const ScoreOptions& options = problem.options;
  const int64_t num_queries = problem.q.shape[2];
  const bool causal = options.causal != Causal::kNone;
  int64_t most_keys = problem.most_keys();
  if (causal && options.window != 0 && options.window < most_keys - num_queries && !problem.packed)
    most_keys = options.window + num_queries;
  const bool boxed_cache = !problem.k.shape.empty() && can_encode_tokens(problem.k) &&
                           can_encode_tokens(problem.v) &&
                           (!problem.paged || problem.k.shape[2] % kWarpKeys == 0);
  // To four binary digits, so that a growing cache seldom needs a new plan.
  const int64_t grain = std::max(static_cast<int>(std::bit_floor<uint64_t>(most_keys) / 8), 1);
  return {.sequences = sequences_of(problem),
          .num_sequences = static_cast<int>(problem.num_sequences()),
          .key_heads = static_cast<int>(problem.k.shape[1]),
          .group_heads = static_cast<int>(problem.group_heads()),
          .num_queries = static_cast<int>(num_queries),
          .most_keys = static_cast<int>(round_up(most_keys, grain)),
          .key_dim = static_cast<int>(problem.k.shape[3]),
          .value_dim = static_cast<int>(problem.v.shape[3]),
          .causal = causal,
          .general = is_general(options, problem.mask),
          .boxed_cache = boxed_cache,
          .boxed_rows = can_encode_tokens(problem.q) && can_encode_tokens(problem.out),
          .is_half = problem.q.dtype == DType::kFloat16,
          .fused = problem.fusions.any()};
}

AttendTask task_of(const AttendProblem& problem) {
  const Shape& keys = problem.k.shape;
  const auto group_heads = static_cast<int>(problem.group_heads());
  const auto& paged = problem.paged;
  const auto& packed = problem.packed;
  return {
      .options = problem.options,
      .rule = score_rule(problem.options, problem.mask, problem.q.shape[2], problem.most_keys(), 2),
      .sequences = sequences_of(problem),
      .general = is_general(problem.options, problem.mask),
      .only_hides = problem.mask && problem.mask->dtype == DType::kBool &&
                    problem.options.softcap == 0 && problem.options.scale > kLeastPlainScale,
      .q = by_head<const uint16_t>(problem.q),
      .k = by_head<const uint16_t>(problem.k),
      .v = by_head<const uint16_t>(problem.v),
      .out = by_head<uint16_t>(problem.out),
      .lse = by_head<float>(problem.lse.value_or(Tensor{})),
      .mask_strides = strides_of(problem.mask.value_or(Tensor{})),
      .page_table = paged ? as_matrix(paged->page_table) : IndexMatrix{},
      .lengths = paged ? as_matrix(paged->lengths) : IndexMatrix{},
      .q_offsets = packed ? as_matrix(packed->q_offsets) : IndexMatrix{},
      .k_offsets = packed ? as_matrix(packed->k_offsets) : IndexMatrix{},
      .num_sequences = static_cast<int>(problem.num_sequences()),
      .num_pages = static_cast<int>(keys[0]),
      .slots = static_cast<int>(keys[2]),
      .most_keys = static_cast<int>(problem.most_keys()),
      .key_dim = static_cast<int>(keys[3]),
      .value_dim = static_cast<int>(problem.v.shape[3]),
      .key_heads = static_cast<int>(keys[1]),
      .group_heads = group_heads,
      .by_slots = Divisor(static_cast<int>(keys[2])),
      .by_key_heads = Divisor(static_cast<int>(keys[1])),
      .by_group_heads = Divisor(group_heads)};
}

}  // namespace onchip::cuda
