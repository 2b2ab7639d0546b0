// GPTQ, versions 1 and 2.
#pragma once

#include <cstdint>
#include <string>

#include "core/plain_weight.h"
#include "core/tensor.h"

namespace onchip::formats {

struct GptqLayer {
  Tensor qweight;       // [K / 8, N], 8 inputs to a word
  Tensor qzeros;        // [groups, N / 8]
  Tensor scales;        // [groups, N]
  const Tensor* g_idx;  // [K], or null
  int64_t group_size;
  int version;
};

// `warning` is set if the zero points look damaged or written by the other version.
Status from_gptq(const GptqLayer& layer, PlainWeight& weight, std::string& warning);

}  // namespace onchip::formats
