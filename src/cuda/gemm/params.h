// What the host hands the large-batch linear kernel.
#pragma once

#include <cuda.h>

#include "cuda/layout/operands.h"
#include "cuda/plan/divisor.h"
#include "cuda/plan/gemm_plan.h"

namespace onchip::cuda {

struct GemmParams {
  CUtensorMap x{};
  CUtensorMap staged_y{};

  GemmPlan plan;
  int m = 0;
  int n = 0;
  TokenRows rows;
  int num_patches = 0;

  DeviceWeight w;
  bool has_zeros = false;
  DeviceMatrix<const char> bias;
  DeviceMatrix<const uint16_t> residual;
  DeviceOutput y;

  Divisor by_rank_fragments;
  Divisor by_token_tiles;
};

// Each is compiled in a file of its own.
const void* float16_gemm_kernel(const GemmTile& tile, int run_length);
const void* bfloat16_gemm_kernel(const GemmTile& tile, int run_length);

}  // namespace onchip::cuda
