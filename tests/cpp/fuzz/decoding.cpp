// Sampling, RoPE's frequencies and a whole model's step.
#include <algorithm>
#include <cmath>
#include <deque>
#include <utility>

#include "fuzz/targets.h"
#include "onchip/decoder.h"

namespace onchip::fuzz {
namespace {

onchip_sampling sampling_of(Trial& trial) {
  return {trial.real(trial.among({0.0, 0.7})), trial.integer(trial.up_to(50)),
          trial.real(trial.among({1.0, 0.8})), static_cast<uint64_t>(trial.integer(1))};
}

// One layer, used twice.
class TinyModel {
 public:
  explicit TinyModel(Trial& trial) : trial_(trial) {
    constexpr int64_t kHidden = 32;
    constexpr int64_t kInner = 24;
    const int64_t kv_heads = 1 + trial.up_to(1);
    const int64_t q_heads = kv_heads * (1 + trial.up_to(1));
    const int64_t dim = 2 * (1 + trial.up_to(7));
    onchip_layer& layer = layers_[0];
    layer.attention_norm = layer.mlp_norm = model.norm = reals({kHidden});
    layer.qkv[0] = projection((q_heads + 2 * kv_heads) * dim, kHidden);
    layer.q_norm = layer.k_norm = trial.one_in(2) ? reals({dim}) : nullptr;
    layer.o = projection(kHidden, q_heads * dim);
    layer.gate_up = projection(2 * kInner, kHidden);
    layer.down = projection(kHidden, kInner);
    layers_[1] = layer;
    layer.window = trial.integer(trial.up_to(5));
    model.embeddings = reals({kVocabulary, kHidden});
    model.layers = layers_.data();
    model.num_layers = std::min<int64_t>(trial.integer(2), 2);
    if (trial.one_in(2)) model.head = projection(kVocabulary, kHidden).w;
    if (model.head == nullptr) model.dense_head = reals({kVocabulary, kHidden});
    model.inv_freq = trial.input(ONCHIP_FLOAT32, {dim / 2}, trial.reals(0, 1));
    model.rope_factor = trial.real(1);
    model.norm_eps = trial.real(1e-5);
    model.q_heads = trial.integer(q_heads);
    model.kv_heads = trial.integer(kv_heads);
    model.head_dim = trial.integer(dim);
    model.context = trial.integer(64);
  }

  static constexpr int64_t kVocabulary = 40;
  onchip_model model{};

 private:
  const onchip_tensor* reals(const Sizes& shape) {
    const int32_t dtype = trial_.float_dtype();
    return trial_.input(dtype, shape, trial_.reals());
  }

  onchip_projection projection(int64_t n, int64_t k) {
    const Plain plain = plain_weight(trial_, n, k);
    if (!plain || !pack(trial_, plain, weights_.emplace_back())) return {};
    return {&weights_.back(), trial_.one_in(3) ? reals({n}) : nullptr};
  }

  Trial& trial_;
  std::array<onchip_layer, 2> layers_{};
  std::deque<onchip_weight> weights_;
};

void step(Trial& trial, const onchip_decoder* decoder) {
  constexpr int64_t kRowPages = 4;
  const int64_t batch = trial.size(2);
  const int64_t num_tokens = trial.size(4);
  onchip_decoder_call call{};
  call.page_slots = trial.integer(1 + trial.up_to(7));
  int64_t page_bytes = 0;
  if (!trial.call(
          [&] { return onchip_decoder_page_bytes(decoder, call.page_slots, &page_bytes); }) ||
      !trial.call([&] {
        return onchip_decoder_scratch(decoder, batch, num_tokens, &call.scratch_bytes);
      })) {
    return;
  }
  call.cache_bytes =
      std::min(trial.integer(2 * kRowPages * page_bytes), 2 * kRowPages * page_bytes);
  call.cache = trial.exact({2 * kRowPages, page_bytes}, ONCHIP_UINT8)->data;
  // A refusal may write here, so the trial does not hold it.
  const Array scratch(onchip_tensor_view(nullptr, ONCHIP_UINT8, kCpu, 1, &call.scratch_bytes), {},
                      0);
  call.scratch = scratch.view.data;
  call.tokens = trial.input(ONCHIP_INT32, {batch, num_tokens}, trial.indices({3, 39, 0}));
  call.page_table =
      trial.input(ONCHIP_INT32, {batch, kRowPages}, trial.indices({7, 0, 5, 2, 1, 3, 4, 6}));
  call.lengths = trial.output(ONCHIP_INT32, {batch}, Layout::kAny,
                              trial.indices({num_tokens, trial.up_to(kRowPages)}));
  if (trial.one_in(2)) call.logits = trial.output(ONCHIP_FLOAT32, {batch, TinyModel::kVocabulary});
  if (trial.one_in(2)) call.next = trial.output(ONCHIP_INT32, {batch});
  if (trial.one_in(2)) call.stop_tokens = trial.input(ONCHIP_INT32, {9}, trial.integers(40));
  call.sampling = sampling_of(trial);
  trial.call([&] { return onchip_decoder_run(decoder, &call, nullptr); });
}

}  // namespace

void sample(Trial& trial) {
  const int64_t batch = trial.size(4);
  const int64_t vocabulary = trial.size(300);
  const int32_t dtype = trial.float_dtype();
  const auto* logits = trial.input(dtype, {batch, vocabulary}, trial.reals(-9, 9));
  const auto* counters =
      trial.one_in(2) ? trial.input(ONCHIP_INT64, {batch}, trial.indices({0, 7})) : nullptr;
  const auto* out = trial.output(ONCHIP_INT32, {batch});
  const onchip_sampling sampling = sampling_of(trial);
  if (!trial.call([&] { return onchip_sample(logits, counters, out, &sampling, nullptr); })) return;
  for (const double token : trial.values(out)) {
    require(token >= (trial.is_spoiled() ? ONCHIP_NO_TOKEN : 0) &&
                token < static_cast<double>(logits->shape[1]),
            "a token is in the vocabulary");
  }
}

void rope(Trial& trial) {
  const onchip_rope rope{trial.real(1e4),
                         trial.real(8),
                         trial.real(8192),
                         trial.real(1),
                         trial.real(4),
                         trial.word(trial.up_to(ONCHIP_ROPE_YARN)),
                         trial.word(trial.up_to(1))};
  const auto* inv_freq = trial.output(ONCHIP_FLOAT32, {trial.size(64)}, Layout::kContiguous);
  if (!trial.call([&] { return onchip_rope_frequencies(&rope, inv_freq); })) return;
  for (const double each : trial.values(inv_freq))
    require(std::isfinite(each), "frequencies are finite");
}

void decoder(Trial& trial) {
  const TinyModel tiny(trial);
  onchip_decoder* made = nullptr;
  const auto create = [&] {
    onchip_decoder_free(std::exchange(made, nullptr));
    return onchip_decoder_create(&tiny.model, &made);
  };
  if (!trial.call(create)) return;
  const std::unique_ptr<onchip_decoder, void (*)(onchip_decoder*)> owned(made, onchip_decoder_free);
  step(trial, owned.get());
}

}  // namespace onchip::fuzz
