// GGUF's 4-bit types: Q4_0, Q4_1 and Q4_K, read and written exactly.
#pragma once

#include <cstdint>

#include "core/plain_weight.h"
#include "core/tensor.h"
#include "formats/gguf_blocks.h"

namespace onchip::formats {

Status from_gguf(const Tensor& blocks, int32_t type_id, int64_t n, int64_t k, PlainWeight& weight);

// The type that a weight with real offsets is written as.
BlockType gguf_type_of(const WeightSpec& spec);

// For a weight with real offsets. Refuses one that its type cannot hold exactly.
Status to_gguf(const PlainWeight& weight, const Tensor& blocks);

}  // namespace onchip::formats
