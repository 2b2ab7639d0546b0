// Small operands whose type is known only at run time, and the arithmetic of the fusions.
#pragma once

#include "core/fusions.h"
#include "cuda/device/elements.cuh"
#include "cuda/layout/operands.h"

namespace onchip::cuda {

__device__ inline float load_real(const char* address, DType dtype) {
  if (dtype == DType::kFloat32) return *reinterpret_cast<const float*>(address);
  if (dtype == DType::kFloat16) return *reinterpret_cast<const __half*>(address);
  return *reinterpret_cast<const __nv_bfloat16*>(address);
}

template <class T>
__device__ T* address_in(const DeviceMatrix<T>& matrix, int64_t row, int64_t col) {
  return matrix.data + (row * matrix.row_stride + col * matrix.col_stride) *
                           (sizeof(T) == 1 ? matrix.element_bytes : 1);
}

template <class T>
__device__ float load_real(const DeviceMatrix<T>& matrix, int64_t row, int64_t col) {
  return load_real(reinterpret_cast<const char*>(address_in(matrix, row, col)), matrix.dtype);
}

// Squares of bf16 values span twice the range of a float, so their sums are doubles.
__device__ inline double sum_over_warp(double value) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(~0U, value, distance);
  return value;
}

__device__ inline double rms_factor(double squares, const DeviceNorm& norm) {
  return rsqrt(fma(squares, norm.per_element, norm.eps));
}

// GELU's tanh form is gate * sigmoid(2 sqrt(2 / pi) (gate + 0.044715 gate^3)).
__device__ inline float gated(Activation activation, float gate, float up) {
  const float slope =
      activation == Activation::kGeGlu ? fmaf(gate * gate, 0.0713548163F, 1.59576912F) : 1;
  return __fdividef(gate, 1 + __expf(-slope * gate)) * up;
}

}  // namespace onchip::cuda
