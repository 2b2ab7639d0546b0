// What the host hands the small-batch linear kernel.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "cuda/layout/operands.h"
#include "cuda/plan/divisor.h"
#include "cuda/plan/linear_plan.h"

namespace onchip::cuda {

struct LinearParams {
  // When x is streamed: its whole chunks and, if it ends within one, its rows.
  CUtensorMap x_chunks{};
  CUtensorMap x_rows{};
  int partial_chunk = 0;  // the largest int if there is none

  LinearPlan plan;
  int m = 0;
  int n = 0;
  int k = 0;

  DeviceWeight w;
  bool has_zeros = false;
  DeviceMatrix<const uint16_t> x;
  DeviceNorm norm;
  float per_input = 0;  // these two as in `norm`
  float eps = 0;
  DeviceMatrix<const char> bias;
  DeviceMatrix<const uint16_t> residual;
  DeviceOutput y;

  Divisor by_team_warps;
  Divisor by_cluster_size;
  Divisor by_block_units;
};

}  // namespace onchip::cuda
