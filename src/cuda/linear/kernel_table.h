// The compiled variants of the small-batch linear kernel.
#pragma once

#include "cuda/plan/linear_plan.h"

namespace onchip::cuda {

struct KernelVariant {
  WarpTile tile;
  int run_length;
  bool has_zeros;
  bool streams_x;
  bool norms;  // a streamed x

  bool operator==(const KernelVariant&) const = default;
};

// Each is compiled in a file of its own.
const void* float16_linear_kernel(const KernelVariant& variant);
const void* bfloat16_linear_kernel(const KernelVariant& variant);

}  // namespace onchip::cuda
