// The C API for linear, softmax and attention.
#include "c_api/convert.h"
#include "c_api/guarded.h"
#include "ops/attention.h"
#include "ops/linear.h"
#include "ops/scores.h"

using namespace onchip;
using c_api::from_c;
using c_api::guarded;

onchip_status onchip_linear(const onchip_tensor* x, const onchip_weight* w,
                            const onchip_tensor* bias, const onchip_tensor* out,
                            const onchip_linear_options* options, onchip_stream stream) {
  return onchip_fused_linear(x, w, bias, nullptr, out, options, stream);
}

onchip_status onchip_fused_linear(const onchip_tensor* x, const onchip_weight* w,
                                  const onchip_tensor* bias, const onchip_linear_fusions* fusions,
                                  const onchip_tensor* out, const onchip_linear_options* options,
                                  onchip_stream stream) {
  return guarded("linear", {{"x", x}, {"w", w}, {"out", out}}, [&] {
    return ops::linear(from_c(*x), from_c(*w), c_api::OptionalTensor(bias).get(), from_c(*out),
                       from_c(options), stream, from_c(fusions));
  });
}

onchip_status onchip_linear_scratch(const onchip_tensor* x, const onchip_weight* w,
                                    const onchip_tensor* out, const onchip_linear_options* options,
                                    int64_t* num_bytes) {
  return onchip_fused_linear_scratch(x, w, nullptr, out, options, num_bytes);
}

onchip_status onchip_fused_linear_scratch(const onchip_tensor* x, const onchip_weight* w,
                                          const onchip_linear_fusions* fusions,
                                          const onchip_tensor* out,
                                          const onchip_linear_options* options,
                                          int64_t* num_bytes) {
  return guarded("linear", {{"x", x}, {"w", w}, {"out", out}, {"num_bytes", num_bytes}}, [&] {
    return ops::linear_scratch_bytes(from_c(*x), from_c(*w), from_c(*out), from_c(options),
                                     *num_bytes, from_c(fusions));
  });
}

onchip_status onchip_reference_linear(const onchip_tensor* x, const onchip_plain* w,
                                      const onchip_tensor* bias, const onchip_tensor* out) {
  return onchip_reference_fused_linear(x, w, bias, nullptr, out);
}

onchip_status onchip_reference_fused_linear(const onchip_tensor* x, const onchip_plain* w,
                                            const onchip_tensor* bias,
                                            const onchip_linear_fusions* fusions,
                                            const onchip_tensor* out) {
  return guarded("linear", {{"x", x}, {"w", w}, {"out", out}}, [&] {
    return ops::reference_linear(from_c(*x), w->weight, c_api::OptionalTensor(bias).get(),
                                 from_c(*out), from_c(fusions));
  });
}

onchip_status onchip_softmax(const onchip_tensor* x, int32_t dim, const onchip_tensor* mask,
                             const onchip_tensor* out, const onchip_score_options* options,
                             onchip_stream stream) {
  return guarded("softmax", {{"x", x}, {"out", out}, {"options", options}}, [&] {
    return ops::softmax(from_c(*x), dim, c_api::OptionalTensor(mask).get(), from_c(*out),
                        from_c(*options), stream);
  });
}

onchip_status onchip_attention_probs(const onchip_tensor* q, const onchip_tensor* k,
                                     const onchip_tensor* mask, const onchip_tensor* out,
                                     const onchip_score_options* options, onchip_stream stream) {
  return guarded("attention_probs", {{"q", q}, {"k", k}, {"out", out}, {"options", options}}, [&] {
    return ops::attention_probs(from_c(*q), from_c(*k), c_api::OptionalTensor(mask).get(),
                                from_c(*out), Reduce::kNone, from_c(*options), {}, stream);
  });
}

onchip_status onchip_attention_key_scores(const onchip_tensor* q, const onchip_tensor* k,
                                          const onchip_tensor* mask, const onchip_tensor* out,
                                          int32_t reduce, const onchip_score_options* options,
                                          onchip_stream stream) {
  constexpr const char* kOp = "attention_key_scores";
  return guarded(kOp, {{"q", q}, {"k", k}, {"out", out}, {"options", options}}, [&] {
    if (reduce != ONCHIP_SUM && reduce != ONCHIP_MAX) {
      return invalid_value(kOp, ": reduce is ", reduce, "; pass ONCHIP_SUM or ONCHIP_MAX");
    }
    return ops::attention_probs(from_c(*q), from_c(*k), c_api::OptionalTensor(mask).get(),
                                from_c(*out), static_cast<Reduce>(reduce), from_c(*options),
                                {options->scratch, options->scratch_bytes}, stream);
  });
}

onchip_status onchip_attention_key_scores_scratch(const onchip_tensor* q, int64_t* num_bytes) {
  return guarded("attention_key_scores", {{"q", q}, {"num_bytes", num_bytes}},
                 [&] { return ops::key_scores_scratch_bytes(from_c(*q), *num_bytes); });
}

onchip_status onchip_attention_scratch(const onchip_tensor* q, const onchip_tensor* v,
                                       int64_t* num_bytes) {
  return guarded("attention", {{"q", q}, {"v", v}, {"num_bytes", num_bytes}},
                 [&] { return ops::attention_scratch_bytes(from_c(*q), from_c(*v), *num_bytes); });
}

onchip_status onchip_attention(const onchip_tensor* q, const onchip_tensor* k,
                               const onchip_tensor* v, const onchip_tensor* q_offsets,
                               const onchip_tensor* k_offsets, const onchip_tensor* mask,
                               const onchip_tensor* out, const onchip_tensor* lse,
                               const onchip_score_options* options, onchip_stream stream) {
  return guarded("attention", {{"q", q}, {"k", k}, {"v", v}, {"out", out}, {"options", options}},
                 [&] {
                   if ((q_offsets == nullptr) != (k_offsets == nullptr)) {
                     return invalid_value(
                         "attention: only one of q_offsets and k_offsets is given; pass both");
                   }
                   AttendProblem call = from_c(*q, *k, *v, mask, *out, lse, *options, stream);
                   if (q_offsets != nullptr) call.packed = {from_c(*q_offsets), from_c(*k_offsets)};
                   return ops::attention(call);
                 });
}

onchip_status onchip_paged_attention(const onchip_tensor* q, const onchip_tensor* k_pages,
                                     const onchip_tensor* v_pages, const onchip_tensor* page_table,
                                     const onchip_tensor* lengths, const onchip_tensor* mask,
                                     const onchip_tensor* out, const onchip_tensor* lse,
                                     const onchip_score_options* options, onchip_stream stream) {
  return onchip_fused_paged_attention(q, k_pages, v_pages, page_table, lengths, mask, nullptr, out,
                                      lse, options, stream);
}

onchip_status onchip_fused_paged_attention(
    const onchip_tensor* q, const onchip_tensor* k_pages, const onchip_tensor* v_pages,
    const onchip_tensor* page_table, const onchip_tensor* lengths, const onchip_tensor* mask,
    const onchip_attention_fusions* fusions, const onchip_tensor* out, const onchip_tensor* lse,
    const onchip_score_options* options, onchip_stream stream) {
  const std::initializer_list<c_api::Required> required = {{"q", q},
                                                           {"k_pages", k_pages},
                                                           {"v_pages", v_pages},
                                                           {"page_table", page_table},
                                                           {"lengths", lengths},
                                                           {"out", out},
                                                           {"options", options}};
  return guarded("paged_attention", required, [&] {
    AttendProblem call = from_c(*q, *k_pages, *v_pages, mask, *out, lse, *options, stream);
    call.paged = {from_c(*page_table), from_c(*lengths)};
    call.fusions = from_c(fusions);
    return ops::attention(call);
  });
}
