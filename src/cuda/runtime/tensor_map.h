// Descriptors for the copy engine.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <initializer_list>

#include "core/tensor.h"

namespace onchip::cuda {

struct MapDim {
  int64_t size;
  int64_t stride_bytes;
  int box;  // how much of it one copy takes
};

// A map of 16-bit elements, innermost dimension first, whose boxes land with the 128-byte swizzle.
// The address and the outer strides are multiples of 16.
Status encode_swizzled(void* data, std::initializer_list<MapDim> dims, CUtensorMap& map);

bool can_encode_rows(const Matrix& matrix);

// The same for a matrix with contiguous rows, in boxes of one chunk of `box_rows` rows.
Status encode_rows(const Matrix& matrix, int box_rows, CUtensorMap& map);

bool can_encode_tokens(const Tensor& tensor);

// The same for [batch, heads, tokens, dim], in boxes of one chunk of `box_tokens` tokens.
Status encode_tokens(const Tensor& tensor, int box_tokens, CUtensorMap& map);

// Likewise as [batch, heads, chunks, tokens, inputs], in boxes of `box_chunks` chunks. For more
// than one the dim must be whole chunks; for one, all inputs count as the first chunk's.
Status encode_stacks(const Tensor& tensor, int box_tokens, int box_chunks, CUtensorMap& map);

}  // namespace onchip::cuda
