// What the host hands the small-batch linear kernel.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "core/dtype.h"
#include "cuda/plan/divisor.h"
#include "cuda/plan/linear_plan.h"

namespace onchip::cuda {

template <class T>
struct DeviceMatrix {
  T* data = nullptr;
  int64_t row_stride = 0;  // in elements
  int64_t col_stride = 0;
  DType dtype = DType::kFloat16;
  int element_bytes = 0;
  // Whether every row is made of aligned pieces of so many 16-bit elements.
  bool in_pairs = false;
  bool in_eights = false;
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
  // When x is streamed: its whole chunks and, if it ends within one, its rows.
  CUtensorMap x_chunks{};
  CUtensorMap x_rows{};
  int partial_chunk = 0;  // the largest int if there is none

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

  Divisor by_team_warps;
  Divisor by_cluster_size;
  Divisor by_block_units;
};

}  // namespace onchip::cuda
