// The small steps of a decoder layer, as options of the two operations that read much memory.
#pragma once

#include <optional>

#include "core/tensor.h"

namespace onchip {

// Output i is f(row 2 i) * (row 2 i + 1), so whoever computes a tile of rows has both.
enum class Activation : int32_t { kNone, kSwiGlu, kGeGlu };

// y = activation(rms_norm(x) * w^T + bias) + residual, with nothing rounded in between.
// Callers give tensors, and back ends get matrices.
template <class View>
struct LinearFusions {
  std::optional<View> norm{};  // a weight for each input
  double norm_eps = 0;
  Activation activation = Activation::kNone;
  std::optional<View> residual{};  // may be y

  [[nodiscard]] bool gated() const { return activation != Activation::kNone; }
  [[nodiscard]] bool any() const { return norm || gated() || residual; }
};

// What happens to a sequence's last tokens before they attend: each head of q and k is normed,
// rotated and rounded to its type, and k and v go into the cache. Tokens before position 0 are
// padding, and are not stored.
struct AttendFusions {
  std::optional<Tensor> k{};  // [batch, key heads, queries, dim]; given together with v
  std::optional<Tensor> v{};
  std::optional<Tensor> q_norm{};  // [dim]
  std::optional<Tensor> k_norm{};
  double norm_eps = 0;
  // Elements i and i + size turn by position * inv_freq[i], and are multiplied by rope_factor.
  std::optional<Tensor> inv_freq{};
  double rope_factor = 1;

  [[nodiscard]] bool any() const { return k || v || q_norm || k_norm || inv_freq; }
};

}  // namespace onchip
