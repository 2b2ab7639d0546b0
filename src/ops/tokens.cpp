#include "ops/tokens.h"

#include "ops/backends.h"
#include "ops/fusion_checks.h"
#include "ops/score_checks.h"
#include "reference/decoding.h"

namespace onchip::ops {

Status output_head(const HeadProblem& call) {
  constexpr const char* kOp = "output_head";
  const Device device = call.x.device;
  const Argument x{kOp, "x", call.x};
  const Argument w{kOp, "w", call.w};
  const Argument out{kOp, "out", call.logits};
  ONCHIP_TRY(check_array(x, kFloatDTypes, device, 2, "[batch, K]"));
  ONCHIP_TRY(check_array(w, kFloatDTypes, device, 2, "[N, K]"));
  ONCHIP_TRY(check_shape(w, {call.w.shape[0], call.x.shape[1]}, "[N, x's K]"));
  ONCHIP_TRY(check_norm(kOp, "norm", call.norm, call.norm_eps, call.x.shape[1], device));
  ONCHIP_TRY(
      check_output(out, DType::kFloat32, device, {call.x.shape[0], call.w.shape[0]}, "[batch, N]"));
  ONCHIP_TRY(check_apart(out, x));
  ONCHIP_TRY(check_apart(out, w));
  if (call.norm) ONCHIP_TRY(check_apart(out, {kOp, "norm", *call.norm}));

  const Backend* backend = nullptr;
  ONCHIP_TRY(find_backend_with(kOp, Feature::kTokens, device, backend));
  if (call.logits.shape.empty()) return Status::ok();
  if (!selects_reference(call.logits)) return backend->output_head(call);
  reference::output_head(call);
  return Status::ok();
}

Status check_sampling(const char* op, const Sampling& sampling) {
  if (sampling.temperature < 0 || !std::isfinite(sampling.temperature)) {
    return invalid_value(op, ": temperature is ", sampling.temperature,
                         "; pass a positive number, or 0 for the likeliest token");
  }
  if (sampling.top_k < 0)
    return invalid_value(op, ": top_k is ", sampling.top_k,
                         "; pass a positive number, or 0 for all");
  if (sampling.top_p > 0 && sampling.top_p <= 1) return Status::ok();
  return invalid_value(op, ": top_p is ", sampling.top_p, "; pass more than 0, up to 1 for all");
}

Status sample(const SampleProblem& call, bool by_reference) {
  constexpr const char* kOp = "sample";
  const Device device = by_reference ? Device{} : call.logits.device;
  const Shape& shape = call.logits.shape;
  const Argument logits{kOp, "logits", call.logits};
  const Argument out{kOp, "out", call.tokens};
  ONCHIP_TRY(check_array(logits, kFloatDTypes, device, 2, "[batch, vocabulary]"));
  if (shape[1] == 0 || shape[1] > kMaxWeightDim) {
    return invalid_value(logits, " has shape ", shape, "; pass from 1 to ", kMaxWeightDim,
                         " for each sequence");
  }
  ONCHIP_TRY(check_operand(out, {DType::kInt32}, device));
  ONCHIP_TRY(check_shape(out, {shape[0]}, "[batch]"));
  ONCHIP_TRY(check_writable(out));
  ONCHIP_TRY(check_apart(out, logits));
  if (call.counters) {
    const Argument counters{kOp, "counters", *call.counters};
    ONCHIP_TRY(check_operand(counters, {DType::kInt32, DType::kInt64}, device));
    ONCHIP_TRY(check_shape(counters, {shape[0]}, "[batch]"));
    ONCHIP_TRY(check_apart(out, counters));
  }
  ONCHIP_TRY(check_sampling(kOp, call.sampling));

  const Backend* backend = nullptr;
  ONCHIP_TRY(find_backend_with(kOp, Feature::kTokens, device, backend));
  if (shape.empty()) return Status::ok();
  if (!by_reference) return backend->sample(call);
  reference::sample(call);
  return Status::ok();
}

Status embed(const EmbedProblem& call) {
  const Shape& shape = call.tokens.shape;
  for (int64_t i = 0; call.tokens.device == Device{} && i < shape[0] * shape[1]; ++i) {
    const int64_t token = index_at(call.tokens, i / shape[1], i % shape[1]);
    if (token < kNoToken || token >= call.table.shape[0]) {
      return invalid_value("decoder: tokens[", i / shape[1], ", ", i % shape[1], "] is ", token,
                           "; pass ids below ", call.table.shape[0], ", or -1 for padding");
    }
  }
  const Backend* backend = nullptr;
  ONCHIP_TRY(find_backend_with("decoder", Feature::kTokens, call.out.device, backend));
  return backend->embed(call);
}

Status advance(const AdvanceProblem& call) {
  const Backend* backend = nullptr;
  ONCHIP_TRY(find_backend_with("decoder", Feature::kTokens, call.tokens.device, backend));
  return backend->advance(call);
}

}  // namespace onchip::ops
