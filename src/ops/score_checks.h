// The checks that softmax and the attention operations share.
#pragma once

#include "core/scores.h"
#include "core/status.h"

namespace onchip::ops {

// A float64 output on the CPU does.
bool selects_reference(const Tensor& out);

Status check_options(const char* op, const ScoreOptions& options);
Status check_output(const Argument& out, DType dtype, Device device, const Shape& shape,
                    const char* meaning);
Status check_mask(const Argument& mask, Device device);

// Views the mask in `shape`, by NumPy's rules.
Status broadcast_mask(const Tensor* given, const Argument& out, const Shape& shape,
                      std::optional<Tensor>& result);

// It is [batch, heads, tokens, dim].
Status check_tokens(const Argument& tokens, std::initializer_list<DType> dtypes, Device device);
Status check_queries_and_keys(const Argument& q, const Argument& k, bool paged = false);

}  // namespace onchip::ops
