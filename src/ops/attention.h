// The entries to whole attention.
#pragma once

#include "core/attention.h"
#include "core/status.h"

namespace onchip::ops {

// Takes the caller's tensors: the mask is not yet broadcast, and lse has three dimensions. On the
// CPU a float64 `out` selects the reference.
Status attention(AttendProblem call);

Status attention_scratch_bytes(const Tensor& q, const Tensor& v, int64_t& num_bytes);

}  // namespace onchip::ops
