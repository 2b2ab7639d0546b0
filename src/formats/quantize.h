// Round-to-nearest quantization.
#pragma once

#include <cstdint>

#include "core/plain_weight.h"
#include "core/tensor.h"

namespace onchip::formats {

// `dense` is [N, K]. The scales take its dtype. Every weight is within half a scale of its value.
Status quantize(const Tensor& dense, int64_t group_size, bool symmetric, PlainWeight& weight);

}  // namespace onchip::formats
