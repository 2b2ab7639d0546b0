// linear, softmax and attention. A call with nothing spoiled is also compared with the reference.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "fuzz/targets.h"
#include "onchip/decoder.h"

namespace onchip::fuzz {
namespace {

// A probability this small is still a normal float16.
constexpr double kLeastProbability = 1e-4;

// `run` takes its result.
template <class Run>
void call_and_compare(Trial& trial, int32_t dtype, const Sizes& shape, double unit,
                      const Run& run) {
  const onchip_tensor* out = trial.output(dtype, shape);
  if (!trial.call([&] { return run(out); }) || trial.is_spoiled()) return;
  const onchip_tensor* exact = trial.exact(shape);
  trial.call([&] { return run(exact); });
  trial.require_close(out, exact, unit);
}

Sizes leading_sizes(Trial& trial) {
  Sizes shape(trial.up_to(2));
  for (int64_t& size : shape) size = trial.size(shape.size() == 1 ? 40 : 5);
  return shape;
}

Sizes with(Sizes shape, int64_t last) {
  shape.push_back(last);
  return shape;
}

const onchip_tensor* optional_reals(Trial& trial, const Sizes& shape) {
  if (!trial.one_in(2)) return nullptr;
  const int32_t dtype = trial.float_dtype();
  return trial.input(dtype, shape, trial.reals());
}

const onchip_tensor* mask_for(Trial& trial, Sizes shape) {
  if (!trial.one_in(2)) return nullptr;
  for (int64_t& size : shape) size = trial.one_in(3) ? 1 : size;
  shape.erase(shape.begin(), shape.begin() + trial.up_to(std::ssize(shape)));
  const auto dtype = trial.among<int32_t>({ONCHIP_BOOL, trial.float_dtype(), ONCHIP_FLOAT64});
  return trial.input(dtype, shape, trial.reals(-2, 3));
}

onchip_score_options score_options(Trial& trial, onchip_causal last_rule) {
  onchip_score_options options{};
  options.scale = trial.real(trial.among({0.25, -0.5, 0.0}));
  options.softcap = trial.real(trial.among({0.0, 2.0}));
  options.causal = trial.word(trial.up_to(last_rule));
  options.window = trial.integer(options.causal != 0 && trial.one_in(2) ? 1 + trial.up_to(70) : 0);
  return options;
}

struct Heads {
  explicit Heads(Trial& trial)
      : dtype(trial.float_dtype()),
        batch(trial.size(3)),
        kv_heads(trial.size(2)),
        heads(kv_heads * (1 + trial.up_to(3))),
        queries(trial.size(trial.among({2, 40}))),
        keys(trial.size(trial.among({9, 300}))),
        dim(trial.size(40)),
        v_dim(trial.size(40)) {}

  const onchip_tensor* tokens(Trial& trial, const Sizes& shape) const {
    return trial.input(dtype, shape, trial.reals());
  }

  int32_t dtype;
  int64_t batch, kv_heads, heads, queries, keys, dim, v_dim;
};

const onchip_tensor* offsets_within(Trial& trial, int64_t num_sequences, int64_t num_tokens) {
  Sizes offsets(num_sequences + 1);
  for (int64_t i = 1; i <= num_sequences; ++i) offsets[i] = trial.up_to(num_tokens);
  std::ranges::sort(offsets);
  const int32_t dtype = trial.index_dtype();
  return trial.input(dtype, {num_sequences + 1}, trial.indices(offsets));
}

}  // namespace

void linear(Trial& trial) {
  onchip_linear_fusions fusions{};
  fusions.activation = trial.word(trial.up_to(ONCHIP_GEGLU));
  const int64_t outputs = trial.size(40);
  const int64_t n = fusions.activation == 0 ? outputs : 2 * outputs;
  const int64_t k = trial.size(5) * trial.among({32, 8, 256, 1, 45});
  const Plain plain = plain_weight(trial, n, k);
  onchip_weight w{};
  if (!plain || !pack(trial, plain, w)) return;
  const Sizes rows = leading_sizes(trial);
  const int32_t dtype = trial.float_dtype();
  const auto* x = trial.input(dtype, with(rows, k), trial.reals());
  const auto* bias = optional_reals(trial, {n});
  fusions.norm = optional_reals(trial, {k});
  fusions.norm_eps = trial.real(1e-5);
  fusions.residual = optional_reals(trial, with(rows, outputs));
  onchip_linear_options options{};
  options.split_k = trial.word(trial.up_to(5));
  options.batch_invariant = trial.word(trial.up_to(1));
  options.scratch_bytes = trial.integer(0);
  const double unit = fusions.activation == 0 ? 1 : std::sqrt(static_cast<double>(k));
  call_and_compare(trial, trial.among<int32_t>({dtype, ONCHIP_FLOAT32}), with(rows, outputs), unit,
                   [&](const onchip_tensor* out) {
                     return out != nullptr && out->dtype == ONCHIP_FLOAT64
                                ? onchip_reference_fused_linear(x, plain.get(), bias, &fusions, out)
                                : onchip_fused_linear(x, &w, bias, &fusions, out, &options,
                                                      nullptr);
                   });
}

void softmax(Trial& trial) {
  const Sizes rows = leading_sizes(trial);
  const Sizes shape = with(rows, trial.size(trial.among({20, 700})));
  const int64_t rank = std::ssize(shape);
  const int64_t right_dim = trial.up_to(2 * rank - 1) - rank;
  const int32_t dim = trial.word(right_dim);
  const bool may_be_causal = rank > 1 && (right_dim + rank) % rank == rank - 1;
  const auto options =
      score_options(trial, may_be_causal ? ONCHIP_CAUSAL_TOP_LEFT : ONCHIP_NOT_CAUSAL);
  const int32_t dtype = trial.float_dtype();
  const auto* x = trial.input(dtype, shape, trial.reals(-9, 9));
  const auto* mask = mask_for(trial, shape);
  call_and_compare(trial, dtype, shape, kLeastProbability, [&](const onchip_tensor* out) {
    return onchip_softmax(x, dim, mask, out, &options, nullptr);
  });
}

void attention_probs(Trial& trial) {
  const Heads h(trial);
  const auto* q = h.tokens(trial, {h.batch, h.heads, h.queries, h.dim});
  const auto* k = h.tokens(trial, {h.batch, h.kv_heads, h.keys, h.dim});
  const Sizes scores = {h.batch, h.heads, h.queries, h.keys};
  const auto* mask = mask_for(trial, scores);
  const auto options = score_options(trial, ONCHIP_CAUSAL_TOP_LEFT);
  const int32_t reduce = trial.word(trial.up_to(ONCHIP_MAX));
  const auto run = [&](const onchip_tensor* out) {
    return reduce == 0 ? onchip_attention_probs(q, k, mask, out, &options, nullptr)
                       : onchip_attention_key_scores(q, k, mask, out, reduce, &options, nullptr);
  };
  call_and_compare(trial, reduce == 0 ? h.dtype : ONCHIP_FLOAT32,
                   reduce == 0 ? scores : Sizes{h.batch, h.heads, h.keys}, kLeastProbability, run);
}

void attention(Trial& trial) {
  Heads h(trial);
  const int64_t num_sequences = trial.among({0, 0, 1, 3});
  const bool is_packed = num_sequences > 0;
  if (is_packed) h.batch = 1;
  const auto* q = h.tokens(trial, {h.batch, h.heads, h.queries, h.dim});
  const auto* k = h.tokens(trial, {h.batch, h.kv_heads, h.keys, h.dim});
  const auto* v = h.tokens(trial, {h.batch, h.kv_heads, h.keys, h.v_dim});
  const auto* q_offsets = is_packed ? offsets_within(trial, num_sequences, h.queries) : nullptr;
  const auto* k_offsets = is_packed ? offsets_within(trial, num_sequences, h.keys) : nullptr;
  const auto* mask = is_packed ? nullptr : mask_for(trial, {h.batch, h.heads, h.queries, h.keys});
  const auto* lse = trial.output(ONCHIP_FLOAT32, {h.batch, h.heads, h.queries});
  const auto options = score_options(trial, ONCHIP_CAUSAL_TOP_LEFT);
  call_and_compare(
      trial, h.dtype, {h.batch, h.heads, h.queries, h.v_dim}, 0.1, [&](const onchip_tensor* out) {
        return onchip_attention(q, k, v, q_offsets, k_offsets, mask, out, lse, &options, nullptr);
      });
}

void paged_attention(Trial& trial) {
  const Heads h(trial);
  const int64_t slots = trial.size(20);
  const int64_t row_pages = 1 + trial.up_to(5);
  const int64_t pages = trial.integer(h.batch * row_pages);
  const auto cache = [&](int64_t dim) {
    return trial.output(h.dtype, {pages, h.kv_heads, slots, dim}, Layout::kAny, trial.reals());
  };
  const auto* q = h.tokens(trial, {h.batch, h.heads, h.queries, h.dim});
  const auto* k_pages = cache(h.dim);
  const auto* v_pages = cache(h.v_dim);
  Sizes numbers(3 * row_pages);
  std::iota(numbers.begin(), numbers.end(), 0);
  const auto* table = trial.input(ONCHIP_INT32, {h.batch, row_pages}, trial.indices(numbers));
  const int64_t room = row_pages * slots;
  const Fill some = trial.indices({trial.up_to(room), room, trial.up_to(room)});
  const auto* lengths = trial.input(trial.index_dtype(), {h.batch}, some);
  const auto* mask = mask_for(trial, {h.batch, h.heads, h.queries, room});
  onchip_attention_fusions fusions{};
  fusions.norm_eps = trial.real(1e-5);
  fusions.rope_factor = trial.real(1);
  const bool is_fused = trial.one_in(2);
  if (is_fused) {
    fusions.k = h.tokens(trial, {h.batch, h.kv_heads, h.queries, h.dim});
    fusions.v = h.tokens(trial, {h.batch, h.kv_heads, h.queries, h.v_dim});
    fusions.q_norm = optional_reals(trial, {h.dim});
    fusions.k_norm = optional_reals(trial, {h.dim});
    const int64_t pairs = trial.up_to(h.dim / 2);
    fusions.inv_freq = trial.input(ONCHIP_FLOAT32, {pairs}, trial.reals(0, 1));
  }
  const auto options = score_options(trial, is_fused ? ONCHIP_CAUSAL : ONCHIP_CAUSAL_TOP_LEFT);
  call_and_compare(trial, h.dtype, {h.batch, h.heads, h.queries, h.v_dim}, 0.1,
                   [&](const onchip_tensor* out) {
                     return onchip_fused_paged_attention(q, k_pages, v_pages, table, lengths, mask,
                                                         &fusions, out, nullptr, &options, nullptr);
                   });
}

void output_head(Trial& trial) {
  const int64_t batch = trial.size(20);
  const int64_t n = trial.size(100);
  const int64_t k = trial.size(100);
  const auto matrix = [&](int64_t rows) {
    const int32_t dtype = trial.float_dtype();
    return trial.input(dtype, {rows, k}, trial.reals());
  };
  const auto* x = matrix(batch);
  const auto* w = matrix(n);
  const auto* norm = optional_reals(trial, {k});
  const double eps = trial.real(1e-5);
  call_and_compare(trial, ONCHIP_FLOAT32, {batch, n}, 1, [&](const onchip_tensor* out) {
    return onchip_output_head(x, w, norm, eps, out, nullptr);
  });
}

}  // namespace onchip::fuzz
