// The C API for the output head, sampling and whole models.
#include "onchip/decoder.h"

#include <memory>

#include "c_api/convert.h"
#include "c_api/guarded.h"
#include "decoder/decoder.h"
#include "decoder/model_checks.h"
#include "decoder/rope.h"
#include "ops/tokens.h"

using namespace onchip;
using c_api::from_c;
using c_api::guarded;
using decoder::kOp;

struct onchip_decoder {
  decoder::Model model;
};

namespace {

static_assert(ONCHIP_NO_TOKEN == kNoToken);
static_assert(ONCHIP_ROPE_YARN == static_cast<int>(decoder::RopeScaling::kYarn));

Sampling sampling_of(const onchip_sampling& s) { return {s.temperature, s.top_k, s.top_p, s.seed}; }

onchip_status sample(const onchip_tensor* logits, const onchip_tensor* counters,
                     const onchip_tensor* out, const onchip_sampling* sampling,
                     onchip_stream stream, bool by_reference) {
  return guarded("sample", {{"logits", logits}, {"out", out}, {"sampling", sampling}}, [&] {
    return ops::sample(
        {from_c(*logits), from_c(counters), from_c(*out), sampling_of(*sampling), stream},
        by_reference);
  });
}

decoder::Projection projection_of(const onchip_projection& p) {
  return {from_c(*p.w), from_c(p.bias)};
}

Status add_layer(const onchip_layer& l, std::vector<decoder::Layer>& layers) {
  ONCHIP_TRY(c_api::check_present(concat(kOp, ": layer ", layers.size()).c_str(),
                                  {{"attention_norm", l.attention_norm},
                                   {"o.w", l.o.w},
                                   {"mlp_norm", l.mlp_norm},
                                   {"gate_up.w", l.gate_up.w},
                                   {"down.w", l.down.w}}));
  layers.push_back({from_c(*l.attention_norm),
                    {},
                    from_c(l.q_norm),
                    from_c(l.k_norm),
                    projection_of(l.o),
                    from_c(*l.mlp_norm),
                    projection_of(l.gate_up),
                    projection_of(l.down),
                    l.window});
  for (const onchip_projection& part : l.qkv) {
    if (part.w != nullptr) layers.back().qkv.push_back(projection_of(part));
  }
  return Status::ok();
}

Status read_model(const onchip_model& m, decoder::Model& model) {
  ONCHIP_TRY(c_api::check_present(kOp, {{"embeddings", m.embeddings},
                                        {"layers", m.layers},
                                        {"norm", m.norm},
                                        {"inv_freq", m.inv_freq}}));
  model = {from_c(*m.embeddings),
           {},
           from_c(*m.norm),
           {},
           from_c(m.dense_head),
           from_c(*m.inv_freq),
           m.rope_factor,
           m.norm_eps,
           m.q_heads,
           m.kv_heads,
           m.head_dim,
           m.context};
  if (m.head != nullptr) model.head = from_c(*m.head);
  for (int64_t i = 0; i < m.num_layers; ++i) ONCHIP_TRY(add_layer(m.layers[i], model.layers));
  return decoder::check_model(model);
}

}  // namespace

onchip_status onchip_output_head(const onchip_tensor* x, const onchip_tensor* w,
                                 const onchip_tensor* norm, double norm_eps,
                                 const onchip_tensor* out, onchip_stream stream) {
  return guarded("output_head", {{"x", x}, {"w", w}, {"out", out}}, [&] {
    return ops::output_head({from_c(*x), from_c(*w), from_c(norm), norm_eps, from_c(*out), stream});
  });
}

onchip_status onchip_sample(const onchip_tensor* logits, const onchip_tensor* counters,
                            const onchip_tensor* out, const onchip_sampling* sampling,
                            onchip_stream stream) {
  return sample(logits, counters, out, sampling, stream, false);
}

onchip_status onchip_reference_sample(const onchip_tensor* logits, const onchip_tensor* counters,
                                      const onchip_tensor* out, const onchip_sampling* sampling) {
  return sample(logits, counters, out, sampling, nullptr, true);
}

onchip_status onchip_rope_frequencies(const onchip_rope* rope, const onchip_tensor* inv_freq) {
  return guarded("rope", {{"rope", rope}, {"inv_freq", inv_freq}}, [&] {
    const Tensor out = from_c(*inv_freq);
    ONCHIP_TRY(check_host_array({"rope", "inv_freq", out}, {DType::kFloat32}, 1));
    return decoder::rope_frequencies(
        {rope->theta, static_cast<decoder::RopeScaling>(rope->scaling), rope->factor,
         rope->original_context, rope->low_turns, rope->high_turns, rope->whole_steps != 0},
        {out.as<float>(), static_cast<size_t>(out.shape[0])});
  });
}

onchip_status onchip_decoder_check_device(onchip_device device) {
  return guarded(kOp, {}, [&] { return decoder::check_device(from_c(device)); });
}

onchip_status onchip_decoder_create(const onchip_model* model, onchip_decoder** decoder) {
  return guarded(kOp, {{"model", model}, {"decoder", decoder}}, [&] {
    auto result = std::make_unique<onchip_decoder>();
    ONCHIP_TRY(read_model(*model, result->model));
    *decoder = result.release();
    return Status::ok();
  });
}

void onchip_decoder_free(onchip_decoder* decoder) { delete decoder; }

onchip_status onchip_decoder_page_bytes(const onchip_decoder* decoder, int64_t page_slots,
                                        int64_t* num_bytes) {
  return guarded(kOp, {{"decoder", decoder}, {"num_bytes", num_bytes}},
                 [&] { return decoder::page_bytes(decoder->model, page_slots, *num_bytes); });
}

onchip_status onchip_decoder_scratch(const onchip_decoder* decoder, int64_t batch,
                                     int64_t num_tokens, int64_t* num_bytes) {
  return guarded(kOp, {{"decoder", decoder}, {"num_bytes", num_bytes}}, [&] {
    return decoder::scratch_bytes(decoder->model, batch, num_tokens, *num_bytes);
  });
}

onchip_status onchip_decoder_run(const onchip_decoder* decoder, const onchip_decoder_call* call,
                                 onchip_stream stream) {
  return guarded(kOp, {{"decoder", decoder}, {"call", call}}, [&] {
    const onchip_decoder_call& c = *call;
    ONCHIP_TRY(c_api::check_present(
        kOp, {{"tokens", c.tokens}, {"page_table", c.page_table}, {"lengths", c.lengths}}));
    return decoder::run(decoder->model, {from_c(*c.tokens),
                                         from_c(*c.page_table),
                                         from_c(*c.lengths),
                                         {c.cache, c.cache_bytes},
                                         c.page_slots,
                                         {c.scratch, c.scratch_bytes},
                                         from_c(c.logits),
                                         from_c(c.next),
                                         sampling_of(c.sampling),
                                         from_c(c.stop_tokens),
                                         stream});
  });
}
