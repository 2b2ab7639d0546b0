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
  int64_t window = 0;   // 0 for none
  bool overlap = true;  // may start while the kernel ahead of it runs
};

template <class Int>
struct Interval {
  Int begin;
  Int end;

  [[nodiscard]] constexpr Int size() const { return end - begin; }
  // It ends before it begins if they do not meet.
  [[nodiscard]] constexpr Interval within(Interval other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  [[nodiscard]] constexpr bool meets(Interval other) const {
    return begin < other.end && other.begin < end;
  }
  [[nodiscard]] constexpr bool holds(Interval other) const {
    return begin <= other.begin && other.end <= end;
  }
};

using KeyRange = Interval<int64_t>;

// The keys that `causal` and `window` leave to each query. Int must hold queries + keys.
template <class Int>
class Band {
 public:
  constexpr Band(const ScoreOptions& options, Int num_queries, Int num_keys)
      : num_queries_(num_queries),
        num_keys_(num_keys),
        first_end_(num_keys),
        window_(num_queries + num_keys) {
    if (options.causal == Causal::kNone) return;
    first_end_ = options.causal == Causal::kTopLeft ? 1 : num_keys - num_queries + 1;
    if (options.window != 0) window_ = static_cast<Int>(std::min<int64_t>(options.window, window_));
  }

  // Both ends grow with the query.
  [[nodiscard]] constexpr Interval<Int> keys_of(Int query) const {
    const Int end = std::max<Int>(first_end_ + query, 0);
    return {std::min(std::max<Int>(end - window_, 0), Int{num_keys_}),
            std::min(end, Int{num_keys_})};
  }

  // What the queries from `first` to `last` see together.
  [[nodiscard]] constexpr Interval<Int> keys_of(Int first, Int last) const {
    return {keys_of(first).begin, keys_of(last).end};
  }

  // What any of the queries sees. It may reach past the keys, and here and below it may end before
  // it begins.
  [[nodiscard]] constexpr Interval<Int> any_keys_of(Interval<Int> queries) const {
    const Int end = queries.begin < num_queries_ ? first_end_ + queries.end - 1 : 0;
    return {first_end_ + queries.begin - window_, end};
  }

  // What every one of the queries sees.
  [[nodiscard]] constexpr Interval<Int> common_keys_of(Interval<Int> queries) const {
    const Int end =
        queries.end > num_queries_ ? 0 : std::min(first_end_ + queries.begin, Int{num_keys_});
    return {first_end_ + queries.end - 1 - window_, end};
  }

  // With the roles swapped: it gives the queries that see each key.
  [[nodiscard]] constexpr Band transposed() const {
    Band band({}, num_keys_, num_queries_);
    band.first_end_ =
        static_cast<Int>(std::min<int64_t>(int64_t{window_} - first_end_ + 1, num_queries_));
    band.window_ = band.first_end_ + first_end_ - 1;
    return band;
  }

  [[nodiscard]] constexpr Int num_queries() const { return num_queries_; }
  [[nodiscard]] constexpr Int num_keys() const { return num_keys_; }

 private:
  Int num_queries_;
  Int num_keys_;
  Int first_end_;
  Int window_;
};

inline KeyRange visible_keys(const ScoreOptions& options, int64_t query, int64_t num_queries,
                             int64_t num_keys) {
  return Band(options, num_queries, num_keys).keys_of(query);
}

inline constexpr double kHiddenScore = -std::numeric_limits<double>::infinity();

// What a mask adds to a score. Minus infinity hides it, even if it is NaN.
inline double load_mask(const Matrix& mask, int64_t row, int64_t col) {
  const int64_t index = row * mask.row_stride + col * mask.col_stride;
  if (mask.dtype != DType::kBool) return load_real(mask.data, mask.dtype, index);
  const bool kept = static_cast<const uint8_t*>(mask.data)[index] != 0;
  return kept ? 0 : kHiddenScore;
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
  void* scratch = nullptr;  // as much as the back end asks for

  // The matrix of k that a matrix of q meets.
  [[nodiscard]] int64_t key_head(int64_t head) const { return head / (q.shape[1] / k.shape[1]); }
};

inline std::optional<Matrix> matrix_at(const std::optional<Tensor>& tensor, int64_t index) {
  return tensor ? std::optional(matrix_at(*tensor, index)) : std::nullopt;
}

}  // namespace onchip
