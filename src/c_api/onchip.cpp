#include "onchip/onchip.h"

#include <cstdio>
#include <memory>
#include <new>
#include <vector>

#include "c_api/convert.h"
#include "formats/awq.h"
#include "formats/compressed_tensors.h"
#include "formats/gguf.h"
#include "formats/gguf_dense.h"
#include "formats/gptq.h"
#include "formats/grouping.h"
#include "formats/quantize.h"
#include "formats/reshape.h"
#include "ops/attention.h"
#include "ops/backends.h"
#include "ops/linear.h"
#include "ops/scores.h"
#include "ops/weight.h"

using namespace onchip;
using c_api::from_c;

namespace {

thread_local std::string last_error;

struct Required {
  const char* name;
  const void* pointer;
};

// The edge of the library: null pointers and exceptions become statuses here.
template <class Call>
onchip_status guarded(const char* op, std::initializer_list<Required> required, const Call& call) {
  const Status status = [&] {
    try {
      for (const auto& [name, pointer] : required) {
        if (pointer == nullptr) return invalid_value(op, ": ", name, " is null");
      }
      return call();
    } catch (const std::bad_alloc&) {
      return Status(StatusCode::kOutOfMemory, concat(op, ": out of host memory"));
    } catch (const std::exception& error) {
      return Status(StatusCode::kFailed, concat(op, ": ", error.what()));
    }
  }();
  if (!status.is_ok()) last_error = status.message();
  return static_cast<onchip_status>(status.code());
}

template <class Fill>
Status make_plain(onchip_plain** plain, const Fill& fill) {
  auto result = std::make_unique<onchip_plain>();
  ONCHIP_TRY(fill(*result));
  *plain = result.release();
  return Status::ok();
}

template <class Change>
Status change_weight(onchip_weight* w, const Change& change) {
  PackedWeight weight = from_c(*w);
  ONCHIP_TRY(change(weight));
  *w = c_api::to_c(weight);
  return Status::ok();
}

onchip_plain_form form_of(const PlainWeight& weight) {
  const WeightSpec& spec = weight.spec();
  onchip_plain_form form{};
  form.n = spec.n;
  form.k = spec.k;
  form.num_groups = spec.num_groups;
  form.group_size = formats::longest_group(weight);
  form.scale_dtype = static_cast<int32_t>(spec.scale_dtype);
  form.zero_points = spec.shift == Shift::kZeroPoints ? 1 : 0;
  form.act_order = spec.permuted ? 1 : 0;
  form.needs_g_idx = formats::needs_g_idx(weight) ? 1 : 0;
  if (spec.shift == Shift::kRealOffsets) {
    const formats::BlockType type = formats::gguf_type_of(spec);
    form.gguf_type = type.id;
    form.gguf_row_bytes = static_cast<int32_t>(spec.k / type.num_values * type.num_bytes);
  }
  return form;
}

}  // namespace

const char* onchip_version(void) { return ONCHIP_VERSION; }

const char* onchip_last_error(void) { return last_error.c_str(); }

onchip_status onchip_device_name(onchip_device device, char* name, size_t capacity) {
  return guarded("device_name", {{"name", name}}, [&] {
    std::string found;
    ONCHIP_TRY(ops::probe_device(from_c(device), found));
    std::snprintf(name, capacity, "%s", found.c_str());
    return Status::ok();
  });
}

onchip_tensor onchip_tensor_view(void* data, onchip_dtype dtype, onchip_device device, int32_t ndim,
                                 const int64_t* shape) {
  onchip_tensor view{data, device, dtype, ndim, {}, {}};
  int64_t stride = 1;
  for (int dim = std::min(ndim, ONCHIP_MAX_DIMS) - 1; dim >= 0; --dim) {
    view.shape[dim] = shape[dim];
    view.strides[dim] = stride;
    stride *= shape[dim];
  }
  return view;
}

onchip_status onchip_plain_from_gptq(const onchip_tensor* qweight, const onchip_tensor* qzeros,
                                     const onchip_tensor* scales, const onchip_tensor* g_idx,
                                     int64_t group_size, int32_t version, onchip_plain** plain) {
  return guarded(
      "from_gptq", {{"qweight", qweight}, {"qzeros", qzeros}, {"scales", scales}, {"plain", plain}},
      [&] {
        const c_api::OptionalTensor index(g_idx);
        const formats::GptqLayer layer{from_c(*qweight), from_c(*qzeros), from_c(*scales),
                                       index.get(),      group_size,      version};
        return make_plain(plain, [&](onchip_plain& result) {
          return formats::from_gptq(layer, result.weight, result.warning);
        });
      });
}

onchip_status onchip_plain_from_awq(const onchip_tensor* qweight, const onchip_tensor* qzeros,
                                    const onchip_tensor* scales, int64_t group_size,
                                    onchip_plain** plain) {
  return guarded(
      "from_awq", {{"qweight", qweight}, {"qzeros", qzeros}, {"scales", scales}, {"plain", plain}},
      [&] {
        const formats::AwqLayer layer{from_c(*qweight), from_c(*qzeros), from_c(*scales),
                                      group_size};
        return make_plain(
            plain, [&](onchip_plain& result) { return formats::from_awq(layer, result.weight); });
      });
}

onchip_status onchip_plain_from_compressed_tensors(const onchip_tensor* packed,
                                                   const onchip_tensor* scale,
                                                   const onchip_tensor* zero_point,
                                                   const onchip_tensor* g_idx, const int64_t* shape,
                                                   int64_t group_size, onchip_plain** plain) {
  return guarded(
      "from_compressed_tensors", {{"packed", packed}, {"scale", scale}, {"plain", plain}}, [&] {
        const c_api::OptionalTensor zeros(zero_point);
        const c_api::OptionalTensor index(g_idx);
        const formats::CompressedLayer layer{from_c(*packed), from_c(*scale), zeros.get(),
                                             index.get()};
        return make_plain(plain, [&](onchip_plain& result) {
          return formats::from_compressed_tensors(layer, shape, group_size, result.weight);
        });
      });
}

onchip_status onchip_plain_from_gguf(const onchip_tensor* blocks, int32_t type, int64_t n,
                                     int64_t k, onchip_plain** plain) {
  return guarded("from_gguf", {{"blocks", blocks}, {"plain", plain}}, [&] {
    return make_plain(plain, [&](onchip_plain& result) {
      return formats::from_gguf(from_c(*blocks), type, n, k, result.weight);
    });
  });
}

onchip_status onchip_plain_quantize(const onchip_tensor* dense, int64_t group_size,
                                    int32_t symmetric, onchip_plain** plain) {
  return guarded("quantize", {{"dense", dense}, {"plain", plain}}, [&] {
    return make_plain(plain, [&](onchip_plain& result) {
      return formats::quantize(from_c(*dense), group_size, symmetric != 0, result.weight);
    });
  });
}

onchip_status onchip_plain_concat(const onchip_plain* const* parts, size_t count,
                                  onchip_plain** plain) {
  return guarded("concat", {{"plain", plain}}, [&] {
    std::vector<PlainWeight> weights;
    for (size_t i = 0; i < count; ++i) {
      if (parts == nullptr || parts[i] == nullptr)
        return invalid_value("concat: part ", i, " is null");
      weights.push_back(parts[i]->weight);
    }
    return make_plain(plain, [&](onchip_plain& result) {
      return formats::concat_weights(weights, result.weight);
    });
  });
}

onchip_status onchip_plain_shard(const onchip_plain* whole, int32_t dim, int64_t index,
                                 int64_t count, onchip_plain** plain) {
  return guarded("shard", {{"whole", whole}, {"plain", plain}}, [&] {
    return make_plain(plain, [&](onchip_plain& result) {
      return formats::shard_weight(whole->weight, dim, index, count, result.weight);
    });
  });
}

onchip_status onchip_plain_get_form(const onchip_plain* plain, onchip_plain_form* form) {
  return guarded("get_form", {{"plain", plain}, {"form", form}}, [&] {
    *form = form_of(plain->weight);
    return Status::ok();
  });
}

onchip_status onchip_plain_to_compressed_tensors(const onchip_plain* plain,
                                                 const onchip_tensor* packed,
                                                 const onchip_tensor* scale,
                                                 const onchip_tensor* zero_point,
                                                 const onchip_tensor* g_idx) {
  return guarded("to_compressed_tensors", {{"plain", plain}, {"packed", packed}, {"scale", scale}},
                 [&] {
                   return formats::to_compressed_tensors(
                       plain->weight,
                       {from_c(*packed), from_c(*scale), c_api::OptionalTensor(zero_point).get(),
                        c_api::OptionalTensor(g_idx).get()});
                 });
}

onchip_status onchip_plain_to_gguf(const onchip_plain* plain, const onchip_tensor* blocks) {
  return guarded("to_gguf", {{"plain", plain}, {"blocks", blocks}},
                 [&] { return formats::to_gguf(plain->weight, from_c(*blocks)); });
}

onchip_status onchip_gguf_dequantize(const onchip_tensor* blocks, int32_t type,
                                     const onchip_tensor* out) {
  return guarded("gguf_dequantize", {{"blocks", blocks}, {"out", out}},
                 [&] { return formats::dequantize_gguf(from_c(*blocks), type, from_c(*out)); });
}

const char* onchip_plain_warning(const onchip_plain* plain) {
  return plain == nullptr || plain->warning.empty() ? nullptr : plain->warning.c_str();
}

onchip_status onchip_plain_dequantize(const onchip_plain* plain, const onchip_tensor* out) {
  return guarded("dequantize", {{"plain", plain}, {"out", out}},
                 [&] { return ops::dequantize(plain->weight, from_c(*out)); });
}

void onchip_plain_free(onchip_plain* plain) { delete plain; }

onchip_status onchip_weight_describe(const onchip_plain* plain, onchip_device device,
                                     onchip_weight* w) {
  return guarded("describe", {{"plain", plain}, {"w", w}}, [&] {
    PackedWeight weight;
    ONCHIP_TRY(ops::describe_weight(plain->weight, from_c(device), weight));
    *w = c_api::to_c(weight);
    return Status::ok();
  });
}

onchip_status onchip_weight_pack(const onchip_plain* plain, onchip_weight* w,
                                 onchip_stream stream) {
  return guarded("pack", {{"plain", plain}, {"w", w}}, [&] {
    return change_weight(
        w, [&](PackedWeight& weight) { return ops::pack_weight(plain->weight, weight, stream); });
  });
}

onchip_status onchip_weight_unpack(const onchip_weight* w, onchip_stream stream,
                                   onchip_plain** plain) {
  return guarded("unpack", {{"w", w}, {"plain", plain}}, [&] {
    return make_plain(plain, [&](onchip_plain& result) {
      return ops::unpack_weight(from_c(*w), stream, result.weight);
    });
  });
}

onchip_status onchip_weight_copy(const onchip_weight* from, onchip_weight* to,
                                 onchip_stream stream) {
  return guarded("copy", {{"from", from}, {"to", to}}, [&] {
    return change_weight(
        to, [&](PackedWeight& target) { return ops::copy_weight(from_c(*from), target, stream); });
  });
}

onchip_status onchip_weight_settle(onchip_weight* w, onchip_stream stream) {
  return guarded("settle", {{"w", w}}, [&] {
    return change_weight(w,
                         [&](PackedWeight& weight) { return ops::settle_weight(weight, stream); });
  });
}

onchip_status onchip_linear(const onchip_tensor* x, const onchip_weight* w,
                            const onchip_tensor* bias, const onchip_tensor* out,
                            const onchip_linear_options* options, onchip_stream stream) {
  return guarded("linear", {{"x", x}, {"w", w}, {"out", out}}, [&] {
    return ops::linear(from_c(*x), from_c(*w), c_api::OptionalTensor(bias).get(), from_c(*out),
                       from_c(options), stream);
  });
}

onchip_status onchip_linear_scratch(const onchip_tensor* x, const onchip_weight* w,
                                    const onchip_tensor* out, const onchip_linear_options* options,
                                    int64_t* num_bytes) {
  return guarded("linear", {{"x", x}, {"w", w}, {"out", out}, {"num_bytes", num_bytes}}, [&] {
    return ops::linear_scratch_bytes(from_c(*x), from_c(*w), from_c(*out), from_c(options),
                                     *num_bytes);
  });
}

onchip_status onchip_reference_linear(const onchip_tensor* x, const onchip_plain* w,
                                      const onchip_tensor* bias, const onchip_tensor* out) {
  return guarded("linear", {{"x", x}, {"w", w}, {"out", out}}, [&] {
    return ops::reference_linear(from_c(*x), w->weight, c_api::OptionalTensor(bias).get(),
                                 from_c(*out));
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
  const std::initializer_list<Required> required = {{"q", q},
                                                    {"k_pages", k_pages},
                                                    {"v_pages", v_pages},
                                                    {"page_table", page_table},
                                                    {"lengths", lengths},
                                                    {"out", out},
                                                    {"options", options}};
  return guarded("paged_attention", required, [&] {
    AttendProblem call = from_c(*q, *k_pages, *v_pages, mask, *out, lse, *options, stream);
    call.paged = {from_c(*page_table), from_c(*lengths)};
    return ops::attention(call);
  });
}
