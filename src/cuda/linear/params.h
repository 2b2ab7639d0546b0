// What the host hands the small-batch linear kernel.
#pragma once

#include <cstdint>

#include "core/dtype.h"
#include "cuda/plan/linear_plan.h"

namespace onchip::cuda {

template <class T>
struct DeviceMatrix {
  T* data = nullptr;
  int64_t row_stride = 0;  // in elements
  int64_t col_stride = 0;
  DType dtype = DType::kFloat16;
  int element_bytes = 0;
  bool in_pairs = false;  // 16-bit elements 2i and 2i + 1 of every row form an aligned word
};

// How to read two adjacent scales as floats.
struct ScaleFormat {
  int element_bytes = 0;
  int run_bytes = 0;
  int odd_offset = 0;  // of the word that holds the second
  bool is_half = false;
  // Byte permutations that move a bf16 to the top of a float, or leave a float as it is.
  uint32_t even_selector = 0;
  uint32_t odd_selector = 0;
};

constexpr ScaleFormat scale_format(DType dtype) {
  const bool wide = dtype == DType::kFloat32;
  return {.element_bytes = size_of(dtype),
          .run_bytes = kTileRows * size_of(dtype),
          .odd_offset = wide ? 4 : 0,
          .is_half = dtype == DType::kFloat16,
          .even_selector = wide ? 0x3210U : 0x1044U,
          .odd_selector = wide ? 0x3210U : 0x3244U};
}

struct LinearParams {
  LinearPlan plan;
  int m = 0;
  int n = 0;
  int k = 0;

  const char* records = nullptr;
  const int32_t* slot_of_input = nullptr;  // null if input i is in slot i
  int record_bytes = 0;
  int zeros_offset = 0;
  ScaleFormat scales;
  bool settled = false;

  DeviceMatrix<const uint16_t> x;
  DeviceMatrix<const char> bias;
  DeviceMatrix<char> y;

  // Reciprocals, since an integer division costs a lone warp some 200 cycles.
  float per_team_warps = 0;
  float per_cluster_size = 0;
  float per_block_units = 0;
};

}  // namespace onchip::cuda
