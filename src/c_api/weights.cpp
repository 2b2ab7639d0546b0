// The C API for plain and packed weights.
#include <memory>
#include <vector>

#include "c_api/convert.h"
#include "c_api/guarded.h"
#include "formats/awq.h"
#include "formats/compressed_tensors.h"
#include "formats/gguf.h"
#include "formats/gguf_dense.h"
#include "formats/gptq.h"
#include "formats/grouping.h"
#include "formats/quantize.h"
#include "formats/reshape.h"
#include "ops/weight.h"

using namespace onchip;
using c_api::from_c;
using c_api::guarded;

namespace {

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

onchip_status onchip_plain_interleave(const onchip_plain* gate, const onchip_plain* up,
                                      onchip_plain** plain) {
  return guarded("interleave", {{"gate", gate}, {"up", up}, {"plain", plain}}, [&] {
    return make_plain(plain, [&](onchip_plain& result) {
      return formats::interleave_weights(gate->weight, up->weight, result.weight);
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
