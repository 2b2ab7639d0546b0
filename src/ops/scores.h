// Softmax and attention probabilities: checks, broadcasting, and the choice of back end.
#pragma once

#include "core/scores.h"

namespace onchip::ops {

// A float64 `out` on the CPU selects the reference. `mask` may be null.
Status softmax(const Tensor& x, int dim, const Tensor* mask, const Tensor& out,
               const ScoreOptions& options, Stream stream);

Status key_scores_scratch_bytes(const Tensor& q, int64_t& num_bytes);

// Like softmax. With `reduce`, `out` is [batch, heads, keys] and `scratch` is needed.
Status attention_probs(const Tensor& q, const Tensor& k, const Tensor* mask, const Tensor& out,
                       Reduce reduce, const ScoreOptions& options, Scratch scratch, Stream stream);

}  // namespace onchip::ops
