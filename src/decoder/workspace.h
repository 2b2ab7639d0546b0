// Where a pass's activations lie in its scratch memory, and each layer's pages in the cache.
#pragma once

#include <algorithm>
#include <bit>

#include "decoder/model.h"

namespace onchip::decoder {

// Part of one dimension.
inline Tensor sliced(Tensor tensor, int dim, int64_t first, int64_t count) {
  tensor.data = tensor.as<std::byte>() + first * tensor.strides[dim] * size_of(tensor.dtype);
  tensor.shape.sizes[dim] = count;
  return tensor;
}

// Some heads of [batch, tokens, heads * dim], as [batch, heads, tokens, dim].
inline Tensor heads_of(const Tensor& rows, int64_t first, int64_t count, int64_t dim) {
  Tensor heads = sliced(rows, 2, first * dim, count * dim);
  heads.shape = {rows.shape[0], count, rows.shape[1], dim};
  heads.strides = {rows.strides[0], dim, rows.strides[1], 1};
  return heads;
}

// [batch, size] of [batch, tokens, size].
inline Tensor last_tokens(const Tensor& rows) {
  Tensor last = sliced(rows, 1, rows.shape[1] - 1, 1);
  last.shape = {rows.shape[0], rows.shape[2]};
  last.strides = {rows.strides[0], 1};
  return last;
}

class Workspace {
 public:
  Workspace(const Model& model, int64_t batch, int64_t num_tokens, void* memory)
      : device_(model.device()), start_(std::bit_cast<uintptr_t>(memory)) {
    int64_t widest = 0;
    for (const Layer& layer : model.layers) widest = std::max(widest, layer.down.w.spec.k);
    const auto rows = [&](int64_t size) { return take(model.dtype(), {batch, num_tokens, size}); };
    hidden = rows(model.hidden());
    qkv = rows(model.qkv_size());
    attended = rows(model.q_heads * model.head_dim);
    inner = rows(widest);
    logits = take(DType::kFloat32, {batch, model.vocabulary()});
  }

  [[nodiscard]] int64_t num_bytes() const { return num_bytes_; }
  // What is left for the operations.
  [[nodiscard]] Scratch rest_of(Scratch whole) const {
    return {std::bit_cast<void*>(start_ + num_bytes_), whole.num_bytes - num_bytes_};
  }

  Tensor hidden;
  Tensor qkv;
  Tensor attended;
  Tensor inner;
  Tensor logits;

 private:
  Tensor take(DType dtype, const Shape& shape) {
    constexpr int64_t kAlignment = 256;
    Tensor tensor = host_tensor(std::bit_cast<void*>(start_ + num_bytes_), dtype, shape);
    tensor.device = device_;
    num_bytes_ += round_up(shape[0] * tensor.strides[0] * size_of(dtype), kAlignment);
    return tensor;
  }

  Device device_;
  uintptr_t start_;
  int64_t num_bytes_ = 0;
};

// [pages][layers][keys, values][key heads][slots][dim]: a page is one piece, so a larger cache can
// begin with a copy of a smaller one.
class Cache {
 public:
  Cache(const Model& model, int64_t page_slots, Scratch memory)
      : kv_heads_(model.kv_heads),
        all_(host_tensor(
            memory.data, model.dtype(),
            {0, 2 * std::ssize(model.layers) * kv_heads_, page_slots, model.head_dim})) {
    all_.device = model.device();
    all_.shape.sizes[0] = memory.num_bytes / page_bytes();
  }

  [[nodiscard]] int64_t page_bytes() const { return all_.strides[0] * size_of(all_.dtype); }
  [[nodiscard]] const Tensor& all() const { return all_; }
  [[nodiscard]] Tensor keys(int64_t layer) const { return part(2 * layer); }
  [[nodiscard]] Tensor values(int64_t layer) const { return part(2 * layer + 1); }

 private:
  [[nodiscard]] Tensor part(int64_t index) const {
    return sliced(all_, 1, index * kv_heads_, kv_heads_);
  }

  int64_t kv_heads_;
  Tensor all_;
};

}  // namespace onchip::decoder
