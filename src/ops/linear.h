// out = x * w^T + bias, for x of shape [..., K].
#pragma once

#include "core/backend.h"

namespace onchip::ops {

// `bias` may be null.
Status linear(const Tensor& x, const PackedWeight& w, const Tensor* bias, const Tensor& out,
              const LinearOptions& options, Stream stream,
              const LinearFusions<Tensor>& fusions = {});

// The scratch memory with which that call is fastest.
Status linear_scratch_bytes(const Tensor& x, const PackedWeight& w, const Tensor& out,
                            const LinearOptions& options, int64_t& num_bytes,
                            const LinearFusions<Tensor>& fusions = {});

// The product by the fp64 reference: all tensors on the CPU, `out` in float64.
Status reference_linear(const Tensor& x, const PlainWeight& w, const Tensor* bias,
                        const Tensor& out, const LinearFusions<Tensor>& fusions = {});

}  // namespace onchip::ops
