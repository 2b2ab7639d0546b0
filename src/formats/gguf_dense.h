// The wider GGUF types that 4-bit files mix in. No kernel runs them, so they become floats.
#pragma once

#include <cstdint>

#include "core/tensor.h"

namespace onchip::formats {

// Q5_0, Q5_1, Q8_0, Q5_K or Q6_K. `dense` is float32 [N, K].
Status dequantize_gguf(const Tensor& blocks, int32_t type_id, const Tensor& dense);

}  // namespace onchip::formats
