// What the host hands the portable linear kernel, and where it finds its variants.
#pragma once

#include "cuda/layout/operands.h"
#include "cuda/plan/divisor.h"
#include "cuda/plan/portable_linear_plan.h"

namespace onchip::cuda::linear_portable {

struct Params {
  PortableLinearPlan plan;
  int m = 0;
  int n = 0;
  int k = 0;

  DeviceWeight w;
  int64_t turn_record_bytes = 0;  // from a unit to its team's next
  bool has_zeros = false;
  bool loads_early = false;  // the weights, while the preceding kernel runs
  DeviceMatrix<const uint16_t> x;
  DeviceMatrix<const char> bias;
  DeviceMatrix<const uint16_t> residual;
  DeviceOutput y;

  Divisor by_team_warps;
  Divisor by_band_blocks;
};

// Each is compiled in a file of its own.
const void* float16_kernel(const PortableWarpTile& tile, int run_length);
const void* bfloat16_kernel(const PortableWarpTile& tile, int run_length);

}  // namespace onchip::cuda::linear_portable
