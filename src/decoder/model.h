// A Llama-family model, as views of memory that the caller owns.
#pragma once

#include <optional>
#include <vector>

#include "core/packed_weight.h"
#include "core/tensor.h"

namespace onchip::decoder {

struct Projection {
  PackedWeight w;
  std::optional<Tensor> bias;
};

struct Layer {
  Tensor attention_norm;
  std::vector<Projection> qkv;  // their outputs side by side; one, unless the groups differ
  std::optional<Tensor> q_norm;
  std::optional<Tensor> k_norm;
  Projection o;
  Tensor mlp_norm;
  Projection gate_up;  // interleaved
  Projection down;
  int64_t window = 0;  // 0 for none
};

struct Model {
  Tensor embeddings;  // its type and device are those of the activations and the cache
  std::vector<Layer> layers;
  Tensor norm;
  std::optional<PackedWeight> head;  // or else a dense one
  std::optional<Tensor> dense_head;
  Tensor inv_freq;
  double rope_factor = 1;
  double norm_eps = 0;
  int64_t q_heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t context = 0;

  [[nodiscard]] Device device() const { return embeddings.device; }
  [[nodiscard]] DType dtype() const { return embeddings.dtype; }
  [[nodiscard]] int64_t vocabulary() const { return embeddings.shape[0]; }
  [[nodiscard]] int64_t hidden() const { return embeddings.shape[1]; }
  [[nodiscard]] int64_t qkv_size() const { return (q_heads + 2 * kv_heads) * head_dim; }
};

}  // namespace onchip::decoder
