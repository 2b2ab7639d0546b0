// The two ends of a decode step: from tokens to activations, and from activations to tokens. All
// that changes from step to step lies in device memory, so a step never waits for the host.
#pragma once

#include <optional>

#include "core/attention.h"
#include "core/random.h"

namespace onchip {

// Padding, and what a sequence gives that has ended or whose logits allow no choice.
inline constexpr int32_t kNoToken = -1;

// Copies each token's row of the table; zeros for kNoToken. On a GPU, other ids give NaN.
struct EmbedProblem {
  Tensor table;   // [vocabulary, hidden]
  Tensor tokens;  // int32 [batch, tokens]
  Tensor out;     // [batch, tokens, hidden], in the table's type
  Stream stream = nullptr;
};

// logits = rms_norm(x) * w^T, for a dense w.
struct HeadProblem {
  Tensor x;  // [batch, hidden]
  Tensor w;  // [vocabulary, hidden]
  std::optional<Tensor> norm;
  double norm_eps = 0;
  Tensor logits;  // float32 [batch, vocabulary]
  Stream stream = nullptr;
};

// Applied in this order. A token that ties with a kept one is kept.
struct Sampling {
  double temperature = 0;  // 0 takes the first of the largest logits
  int64_t top_k = 0;       // 0 for all
  double top_p = 1;        // keeps the fewest likeliest tokens that hold this share
  uint64_t seed = 0;
};

// A row gets the first token at which the kept probabilities, added in the order of ids, pass its
// fraction. With a NaN or no finite maximum, it gets kNoToken.
struct SampleProblem {
  Tensor logits;                   // [batch, vocabulary]
  std::optional<Tensor> counters;  // [batch]; all 0 if absent
  Tensor tokens;                   // int32 [batch]
  Sampling sampling;
  Stream stream = nullptr;

  // It reads the counters, so it serves the host only.
  [[nodiscard]] double fraction(int64_t row) const {
    return random_fraction(sampling.seed, counters ? index_at(*counters, row) : 0, row);
  }
};

// Counts each sequence's new token into its length, or ends the sequence with a length of 0: at a
// stop token, at kNoToken, or when there is no room. One that had ended gets kNoToken.
struct AdvanceProblem {
  Tensor tokens;                      // int32 [batch]
  Tensor lengths;                     // int32 [batch]
  std::optional<Tensor> stop_tokens;  // int32 [any]
  int64_t most_tokens = 0;
  Stream stream = nullptr;
};

// An entry of an int32 [batch] in host memory.
inline int32_t& int32_at(const Tensor& tensor, int64_t index) {
  return tensor.as<int32_t>()[index * tensor.strides[0]];
}

}  // namespace onchip
