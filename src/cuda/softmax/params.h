// What the host hands the softmax kernel.
#pragma once

#include "cuda/layout/row_map.h"
#include "cuda/plan/relay.h"
#include "cuda/plan/score_rule.h"
#include "cuda/plan/softmax_plan.h"

namespace onchip::cuda {

struct SoftmaxParams {
  SoftmaxPlan plan;
  int cluster_rows;
  ScoreRule rule;
  RowMap rows;
  int cols;
  const void* x;
  void* y;
  int64_t x_col_stride;
  int64_t y_col_stride;
  Relay relay = Relay::kNone;
};

// Each is compiled in a file of its own.
const void* hopper_softmax_kernel(DType dtype, const RowTile& tile);
const void* portable_softmax_kernel(DType dtype, const RowTile& tile);

}  // namespace onchip::cuda
