// Between the C API's structs and the core's.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "core/backend.h"
#include "core/tensor.h"
#include "onchip/onchip.h"

struct onchip_plain {
  onchip::PlainWeight weight;
  std::string warning;
};

namespace onchip::c_api {

static_assert(ONCHIP_MAX_DIMS == kMaxRank);
static_assert(ONCHIP_FAILED == static_cast<int>(StatusCode::kFailed));
static_assert(ONCHIP_INT8 == static_cast<int>(DType::kInt8));
static_assert(ONCHIP_CAUSAL_TOP_LEFT == static_cast<int>(Causal::kTopLeft));
static_assert(ONCHIP_MAX == static_cast<int>(Reduce::kMax));
static_assert(ONCHIP_GEGLU == static_cast<int>(Activation::kGeGlu));
static_assert(ONCHIP_TENSTORRENT == static_cast<int>(DeviceType::kTenstorrent));

inline Device from_c(onchip_device device) {
  return {static_cast<DeviceType>(device.type), device.index};
}

inline Tensor from_c(const onchip_tensor& view) {
  Tensor tensor;
  tensor.data = view.data;
  tensor.dtype = static_cast<DType>(view.dtype);
  tensor.device = from_c(view.device);
  tensor.shape.rank = view.ndim;
  const int rank = std::clamp(view.ndim, 0, kMaxRank);
  std::copy_n(view.shape, rank, tensor.shape.sizes.begin());
  for (int dim = 0; dim < rank; ++dim) {
    // A stride that is never taken may hold anything, but is still multiplied.
    const bool is_vast = view.strides[dim] != static_cast<int32_t>(view.strides[dim]);
    tensor.strides[dim] = is_vast && view.shape[dim] == 1 ? 0 : view.strides[dim];
  }
  return tensor;
}

inline LinearOptions from_c(const onchip_linear_options* options) {
  if (options == nullptr) return {};
  return {options->split_k,
          options->batch_invariant != 0,
          options->no_overlap == 0,
          {options->scratch, std::max<int64_t>(options->scratch_bytes, 0)}};
}

inline ScoreOptions from_c(const onchip_score_options& options) {
  return {options.scale, options.softcap, static_cast<Causal>(options.causal), options.window,
          options.no_overlap == 0};
}

// A tensor that may be absent.
class OptionalTensor {
 public:
  explicit OptionalTensor(const onchip_tensor* view) {
    if (view != nullptr) tensor_ = from_c(*view);
  }
  [[nodiscard]] const Tensor* get() const { return tensor_ ? &*tensor_ : nullptr; }
  [[nodiscard]] const std::optional<Tensor>& value() const { return tensor_; }

 private:
  std::optional<Tensor> tensor_;
};

inline std::optional<Tensor> from_c(const onchip_tensor* view) {
  return OptionalTensor(view).value();
}

inline LinearFusions<Tensor> from_c(const onchip_linear_fusions* f) {
  if (f == nullptr) return {};
  return {from_c(f->norm), f->norm_eps, static_cast<Activation>(f->activation),
          from_c(f->residual)};
}

inline AttendFusions from_c(const onchip_attention_fusions* f) {
  if (f == nullptr) return {};
  return {from_c(f->k), from_c(f->v),        from_c(f->q_norm), from_c(f->k_norm),
          f->norm_eps,  from_c(f->inv_freq), f->rope_factor};
}

inline AttendProblem from_c(const onchip_tensor& q, const onchip_tensor& k, const onchip_tensor& v,
                            const onchip_tensor* mask, const onchip_tensor& out,
                            const onchip_tensor* lse, const onchip_score_options& options,
                            onchip_stream stream) {
  return {from_c(q),
          from_c(k),
          from_c(v),
          from_c(mask),
          from_c(out),
          from_c(lse),
          {},
          {},
          from_c(options),
          stream,
          {options.scratch, options.scratch_bytes}};
}

inline PackedWeight from_c(const onchip_weight& w) {
  const auto& layout = w.layout;
  return {.spec = {.n = w.n,
                   .k = w.k,
                   .num_groups = layout[0],
                   .scale_dtype = static_cast<DType>(layout[1]),
                   .shift = static_cast<Shift>(layout[2]),
                   .permuted = layout[3] != 0},
          .packing = {.run_length = layout[4], .num_slots = layout[5], .mapped = layout[6] != 0},
          .device = from_c(w.device),
          .data = w.data,
          .num_bytes = w.num_bytes,
          .settled = w.settled != 0};
}

inline onchip_weight to_c(const PackedWeight& w) {
  const auto word = [](auto value) { return static_cast<int32_t>(value); };
  return {.data = w.data,
          .num_bytes = w.num_bytes,
          .n = w.spec.n,
          .k = w.spec.k,
          .device = {word(w.device.type), w.device.index},
          .settled = word(w.settled),
          .layout = {word(w.spec.num_groups), word(w.spec.scale_dtype), word(w.spec.shift),
                     word(w.spec.permuted), w.packing.run_length, w.packing.num_slots,
                     word(w.packing.mapped)}};
}

}  // namespace onchip::c_api
