// A model is checked whole before its first step, so that no step fails with half a cache written.
#pragma once

#include "decoder/model.h"
#include "ops/backends.h"
#include "ops/fusion_checks.h"
#include "ops/weight.h"

namespace onchip::decoder {

inline constexpr const char* kOp = "decoder";

inline Status check_device(Device device) {
  for (const Feature each : {Feature::kLinearFusions, Feature::kAttentionFusions, Feature::kTokens})
    ONCHIP_TRY(ops::check_feature(kOp, each, device));
  return Status::ok();
}

inline Status check_count(const char* name, int64_t count, int64_t most = kMaxWeightDim) {
  if (count >= 1 && count <= most) return Status::ok();
  return invalid_value(kOp, ": ", name, " is ", count, "; pass from 1 to ", most);
}

inline Status check_projection(const char* op, const char* name, const Projection& projection,
                               const Shape& shape, Device device) {
  const PackedWeight& w = projection.w;
  ONCHIP_TRY(ops::check_weight(op, name, w));
  if (w.device != device || Shape{w.spec.n, w.spec.k} != shape) {
    return invalid_value(op, ": ", name, " is ", Shape{w.spec.n, w.spec.k}, " on ", w.device,
                         " but the model needs ", shape, " on ", device);
  }
  if (!projection.bias) return Status::ok();
  const std::string bias_name = concat(name, "'s bias");
  const Argument bias{op, bias_name.c_str(), *projection.bias};
  ONCHIP_TRY(check_operand(bias, kFloatDTypes, device));
  return check_shape(bias, {w.spec.n}, "[N]");
}

inline Status check_layer(const char* op, const Layer& layer, const Model& model) {
  const int64_t hidden = model.hidden();
  const auto norm = [&](const char* name, const std::optional<Tensor>& weights, int64_t size) {
    return ops::check_norm(op, name, weights, model.norm_eps, size, model.device());
  };
  const auto linear = [&](const char* name, const Projection& projection, const Shape& shape) {
    return check_projection(op, name, projection, shape, model.device());
  };
  ONCHIP_TRY(norm("attention_norm", layer.attention_norm, hidden));
  ONCHIP_TRY(norm("q_norm", layer.q_norm, model.head_dim));
  ONCHIP_TRY(norm("k_norm", layer.k_norm, model.head_dim));
  ONCHIP_TRY(norm("mlp_norm", layer.mlp_norm, hidden));
  int64_t qkv_size = 0;
  for (const Projection& part : layer.qkv) {
    ONCHIP_TRY(linear("qkv", part, {part.w.spec.n, hidden}));
    qkv_size += part.w.spec.n;
  }
  if (qkv_size != model.qkv_size()) {
    return invalid_value(op, ": qkv has ", qkv_size, " outputs but the model's heads need ",
                         model.qkv_size());
  }
  const int64_t inner = layer.down.w.spec.k;
  ONCHIP_TRY(linear("o", layer.o, {hidden, model.q_heads * model.head_dim}));
  ONCHIP_TRY(linear("down", layer.down, {hidden, inner}));
  ONCHIP_TRY(linear("gate_up", layer.gate_up, {2 * inner, hidden}));
  if (layer.window >= 0) return Status::ok();
  return invalid_value(op, ": window is ", layer.window, "; pass a number of keys, or 0 for all");
}

inline Status check_head(const Model& model) {
  if (model.head.has_value() == model.dense_head.has_value())
    return invalid_value(kOp, ": pass exactly one of head and dense_head");
  const Shape& shape = model.embeddings.shape;
  if (model.head) return check_projection(kOp, "head", {*model.head, {}}, shape, model.device());
  const Argument head{kOp, "dense_head", *model.dense_head};
  ONCHIP_TRY(check_operand(head, kFloatDTypes, model.device()));
  return check_shape(head, shape, "[vocabulary, hidden]");
}

inline Status check_model(const Model& model) {
  const Device device = model.device();
  ONCHIP_TRY(check_device(device));
  ONCHIP_TRY(check_array({kOp, "embeddings", model.embeddings}, kFloatDTypes, device, 2,
                         "[vocabulary, hidden]"));
  ONCHIP_TRY(check_count("the number of layers", std::ssize(model.layers)));
  ONCHIP_TRY(check_count("the vocabulary", model.vocabulary()));
  ONCHIP_TRY(check_count("q_heads", model.q_heads));
  ONCHIP_TRY(check_count("kv_heads", model.kv_heads));
  ONCHIP_TRY(check_count("head_dim", model.head_dim));
  ONCHIP_TRY(check_count("context", model.context, INT32_MAX));
  if (model.q_heads % model.kv_heads != 0) {
    return invalid_value(kOp, ": kv_heads is ", model.kv_heads, "; pass a number that divides ",
                         model.q_heads);
  }
  ONCHIP_TRY(ops::check_norm(kOp, "norm", model.norm, model.norm_eps, model.hidden(), device));
  ONCHIP_TRY(ops::check_rope(kOp, model.inv_freq, model.rope_factor, model.head_dim, device));
  for (size_t i = 0; i < model.layers.size(); ++i)
    ONCHIP_TRY(check_layer(concat(kOp, ": layer ", i).c_str(), model.layers[i], model));
  return check_head(model);
}

}  // namespace onchip::decoder
