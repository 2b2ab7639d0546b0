// AWQ, version GEMM.
#pragma once

#include <cstdint>

#include "core/plain_weight.h"
#include "core/tensor.h"

namespace onchip::formats {

struct AwqLayer {
  Tensor qweight;  // [K, N / 8], 8 outputs to a word
  Tensor qzeros;   // [groups, N / 8]
  Tensor scales;   // [groups, N]
  int64_t group_size;
};

Status from_awq(const AwqLayer& layer, PlainWeight& weight);

}  // namespace onchip::formats
