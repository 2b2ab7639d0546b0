#include "ops/score_checks.h"

#include <cmath>

namespace onchip::ops {

bool selects_reference(const Tensor& out) {
  return out.dtype == DType::kFloat64 && out.device == Device{};
}

Status check_options(const char* op, const ScoreOptions& options) {
  if (!std::isfinite(static_cast<float>(options.scale))) {
    return invalid_value(op, ": scale is ", options.scale, "; pass a finite float32 number");
  }
  if (options.softcap < 0 ||
      (options.softcap != 0 && !std::isnormal(static_cast<float>(options.softcap)))) {
    return invalid_value(op, ": softcap is ", options.softcap, "; pass a positive float32 number");
  }
  if (options.causal < Causal::kNone || options.causal > Causal::kTopLeft) {
    return invalid_value(op, ": causal is ", static_cast<int>(options.causal),
                         "; pass an onchip_causal");
  }
  if (options.window < 0 || (options.window > 0 && options.causal == Causal::kNone)) {
    return invalid_value(op, ": window is ", options.window,
                         "; pass a positive number of keys, together with causal");
  }
  return Status::ok();
}

Status check_output(const Argument& out, DType dtype, Device device, const Shape& shape,
                    const char* meaning) {
  ONCHIP_TRY(check_operand(out, {selects_reference(out.tensor) ? DType::kFloat64 : dtype}, device));
  ONCHIP_TRY(check_shape(out, shape, meaning));
  return check_writable(out);
}

Status check_mask(const Argument& mask, Device device) {
  return check_operand(
      mask, {DType::kBool, DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64},
      device);
}

Status broadcast_mask(const Tensor* given, const Argument& out, const Shape& shape,
                      std::optional<Tensor>& result) {
  if (given == nullptr) return Status::ok();
  const Argument mask{out.op, "mask", *given};
  ONCHIP_TRY(check_mask(mask, out.tensor.device));
  result = *given;
  result->shape = shape;
  result->strides = {};
  for (int from = 0; from < given->shape.rank; ++from) {
    const int dim = from + shape.rank - given->shape.rank;
    if (dim < 0 || (given->shape[from] != 1 && given->shape[from] != shape[dim])) {
      return invalid_value(mask, " has shape ", given->shape, "; pass one that broadcasts to ",
                           shape);
    }
    if (given->shape[from] != 1) result->strides[dim] = given->strides[from];
  }
  return check_apart(out, mask);
}

Status check_tokens(const Argument& tokens, std::initializer_list<DType> dtypes, Device device) {
  return check_array(tokens, dtypes, device, 4, "[batch, heads, tokens, dim]");
}

Status check_queries_and_keys(const Argument& q, const Argument& k, bool paged) {
  ONCHIP_TRY(check_tokens(q, kFloatDTypes, q.tensor.device));
  ONCHIP_TRY(check_tokens(k, {q.tensor.dtype}, q.tensor.device));
  const Shape& queries = q.tensor.shape;
  const Shape& keys = k.tensor.shape;
  ONCHIP_TRY(check_shape(
      k, {paged ? keys[0] : queries[0], keys[1], keys[2], queries[3]},
      paged ? "[pages, key heads, slots, q's dim]" : "[q's batch, key heads, keys, q's dim]"));
  if (keys[1] == 0 ? queries[1] != 0 : queries[1] % keys[1] != 0) {
    return invalid_value(k, " has ", keys[1], " heads; pass a number that divides q's ",
                         queries[1]);
  }
  return Status::ok();
}

}  // namespace onchip::ops
