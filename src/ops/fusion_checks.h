// The checks of what the fused operations add to the plain ones.
#pragma once

#include <cmath>
#include <vector>

#include "core/attention.h"

namespace onchip::ops {

inline Status check_norm(const char* op, const char* name, const std::optional<Tensor>& weights,
                         double eps, int64_t size, Device device) {
  if (!weights) return Status::ok();
  const Argument norm{op, name, *weights};
  ONCHIP_TRY(check_operand(norm, kFloatDTypes, device));
  ONCHIP_TRY(check_shape(norm, {size}, "[the size of what it norms]"));
  if (eps >= 0 && std::isfinite(eps)) return Status::ok();
  return invalid_value(op, ": norm_eps is ", eps, "; pass a finite number, 0 or more");
}

inline Status check_rope(const char* op, const std::optional<Tensor>& frequencies, double factor,
                         int64_t dim, Device device) {
  if (!frequencies) return Status::ok();
  const Argument inv_freq{op, "inv_freq", *frequencies};
  ONCHIP_TRY(check_operand(inv_freq, {DType::kFloat32}, device));
  if (frequencies->shape.rank != 1 || frequencies->shape[0] > dim / 2) {
    return invalid_value(inv_freq, " has shape ", frequencies->shape, "; pass [dim / 2] = [",
                         dim / 2, "], or fewer to rotate part of each head");
  }
  if (factor > 0 && std::isfinite(static_cast<float>(factor))) return Status::ok();
  return invalid_value(op, ": rope_factor is ", factor, "; pass a positive number, usually 1");
}

// `others` are all the call's other tensors.
inline Status check_append(const AttendProblem& call, const std::vector<Argument>& others) {
  const char* op = call.op();
  const Shape& q = call.q.shape;
  const auto check = [&](const Argument& tokens, const Argument& pages) {
    const Shape& cache = pages.tensor.shape;
    ONCHIP_TRY(check_operand(tokens, {call.q.dtype}, call.q.device));
    ONCHIP_TRY(check_shape(tokens, {q[0], cache[1], q[2], cache[3]},
                           "[batch, key heads, queries, the cache's dim]"));
    return check_writable(pages);
  };
  const Argument k_pages{op, "k_pages", call.k};
  const Argument v_pages{op, "v_pages", call.v};
  ONCHIP_TRY(check({op, "k", *call.fusions.k}, k_pages));
  ONCHIP_TRY(check({op, "v", *call.fusions.v}, v_pages));
  // Caches often interleave keys and values, which `check_apart` cannot tell from an overlap.
  if (call.k.data == call.v.data) ONCHIP_TRY(check_apart(k_pages, v_pages));
  for (const Argument& other : others) {
    if (&other.tensor == &call.k || &other.tensor == &call.v) continue;
    ONCHIP_TRY(check_apart(k_pages, other));
    ONCHIP_TRY(check_apart(v_pages, other));
  }
  return Status::ok();
}

// Adds the fusions' tensors to `inputs`.
inline Status check_fusions(const AttendProblem& call, std::vector<Argument>& inputs) {
  const char* op = call.op();
  const AttendFusions& f = call.fusions;
  const int64_t dim = call.q.shape[3];
  if (call.options.causal == Causal::kTopLeft) {
    return invalid_value(op, ": causal is top-left, but with k, v, norms or inv_freq the queries ",
                         "are a sequence's last tokens; pass the usual rule");
  }
  if (f.k.has_value() != f.v.has_value())
    return invalid_value(op, ": only one of k and v is given; pass both");
  if (f.k_norm && !f.k)
    return invalid_value(op, ": k_norm is for the new keys; pass k and v with it");
  ONCHIP_TRY(check_norm(op, "q_norm", f.q_norm, f.norm_eps, dim, call.q.device));
  ONCHIP_TRY(check_norm(op, "k_norm", f.k_norm, f.norm_eps, dim, call.q.device));
  ONCHIP_TRY(check_rope(op, f.inv_freq, f.rope_factor, dim, call.q.device));
  if (f.q_norm) inputs.push_back({op, "q_norm", *f.q_norm});
  if (f.k_norm) inputs.push_back({op, "k_norm", *f.k_norm});
  if (f.inv_freq) inputs.push_back({op, "inv_freq", *f.inv_freq});
  if (!f.k) return Status::ok();
  inputs.push_back({op, "k", *f.k});
  inputs.push_back({op, "v", *f.v});
  return check_append(call, inputs);
}

}  // namespace onchip::ops
