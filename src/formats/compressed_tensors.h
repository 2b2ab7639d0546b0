// compressed-tensors, format pack-quantized: read and written.
#pragma once

#include <cstdint>

#include "core/plain_weight.h"
#include "core/tensor.h"

namespace onchip::formats {

struct CompressedLayer {
  Tensor packed;             // [N, K / 8], 8 inputs to a word
  Tensor scale;              // [N, groups]
  const Tensor* zero_point;  // int32 [N / 8, groups], int8 [N, groups], or null if symmetric
  const Tensor* g_idx;       // [K], or null
};

// `shape` is {N, K}, or null to take K from g_idx or else from whole words.
Status from_compressed_tensors(const CompressedLayer& layer, const int64_t* shape,
                               int64_t group_size, PlainWeight& weight);

// Whether a reader that is told no group size needs g_idx to find the groups.
bool needs_g_idx(const PlainWeight& weight);

// Fills the layer's tensors, with zero points and g_idx as int32.
Status to_compressed_tensors(const PlainWeight& weight, const CompressedLayer& layer);

}  // namespace onchip::formats
