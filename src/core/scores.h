// What softmax and attention do to a matrix of scores, whose rows are queries and columns keys.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>

#include "core/tensor.h"

namespace onchip {

enum class Causal : int32_t { kNone, kBottomRight, kTopLeft };

// Applied in this order, and then the mask.
struct ScoreOptions {
  double scale = 1;
  double softcap = 0;  // 0 for none
  Causal causal = Causal::kNone;
  int64_t window = 0;  // 0 for none
};

struct KeyRange {
  int64_t begin;
  int64_t end;
};

// Both ends grow with the query.
inline KeyRange visible_keys(const ScoreOptions& options, int64_t query, int64_t num_queries,
                             int64_t num_keys) {
  if (options.causal == Causal::kNone) return {0, num_keys};
  const int64_t shift = options.causal == Causal::kTopLeft ? 0 : num_keys - num_queries;
  const int64_t end = std::max<int64_t>(query + shift + 1, 0);
  const int64_t begin = options.window == 0 ? 0 : std::max<int64_t>(end - options.window, 0);
  return {std::min(begin, num_keys), std::min(end, num_keys)};
}

// What a mask adds to a score. Minus infinity hides it, even if it is NaN.
inline double load_mask(const Matrix& mask, int64_t row, int64_t col) {
  const int64_t index = row * mask.row_stride + col * mask.col_stride;
  if (mask.dtype != DType::kBool) return load_real(mask.data, mask.dtype, index);
  const bool kept = static_cast<const uint8_t*>(mask.data)[index] != 0;
  return kept ? 0 : -std::numeric_limits<double>::infinity();
}

// Softmax over the last dimension. All have one shape, of two dimensions or more, and are not
// empty.
struct SoftmaxProblem {
  Tensor x;
  std::optional<Tensor> mask;
  Tensor y;  // may be x
  ScoreOptions options;
  Stream stream = nullptr;
};

// How attention's probabilities are folded over the queries.
enum class Reduce : int32_t { kNone, kSum, kMax };

// q is [batch, heads, queries, dim] and k is [batch, key heads, keys, dim].
struct AttentionProblem {
  Tensor q;
  Tensor k;
  std::optional<Tensor> mask;  // [batch, heads, queries, keys]
  Tensor out;  // likewise, with one row in place of the queries if reduced; not empty
  Reduce reduce = Reduce::kNone;
  ScoreOptions options;
  Stream stream = nullptr;

  // The matrix of k that a matrix of q meets.
  [[nodiscard]] int64_t key_head(int64_t head) const { return head / (q.shape[1] / k.shape[1]); }
};

inline std::optional<Matrix> matrix_at(const std::optional<Tensor>& tensor, int64_t index) {
  return tensor ? std::optional(matrix_at(*tensor, index)) : std::nullopt;
}

}  // namespace onchip
