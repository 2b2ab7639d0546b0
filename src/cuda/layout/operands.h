// The operands of linear, as its kernels take them.
#pragma once

#include <cstdint>

#include "core/fusions.h"
#include "cuda/layout/packed_layout.h"

namespace onchip::cuda {

// Whether every row is contiguous and made of whole, aligned pieces of `num_bytes`.
inline bool rows_are_pieces(const Matrix& matrix, int64_t num_bytes) {
  const auto is_whole = [&](int64_t count) {
    return count * size_of(matrix.dtype) % num_bytes == 0;
  };
  return matrix.col_stride == 1 && is_whole(matrix.cols) &&
         (matrix.rows == 1 || is_whole(matrix.row_stride)) &&
         reinterpret_cast<uintptr_t>(matrix.data) % num_bytes == 0;
}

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

template <class T>
DeviceMatrix<T> on_device(const Matrix& matrix) {
  const int element_bytes = size_of(matrix.dtype);
  return {.data = static_cast<T*>(matrix.data),
          .row_stride = matrix.row_stride,
          .col_stride = matrix.col_stride,
          .dtype = matrix.dtype,
          .element_bytes = element_bytes,
          .in_pairs = element_bytes == 2 && rows_are_pieces(matrix, 4),
          .in_eights = element_bytes == 2 && rows_are_pieces(matrix, 16)};
}

// RMSNorm, if there are weights.
struct DeviceNorm {
  DeviceMatrix<const char> weights;
  double per_element = 0;
  double eps = 0;
};

inline DeviceNorm on_device(const std::optional<Matrix>& weights, double eps) {
  if (!weights) return {};
  return {on_device<const char>(*weights), 1 / static_cast<double>(weights->cols), eps};
}

// With an activation, two rows of w share an element, so each counts as one byte of it.
struct DeviceOutput : DeviceMatrix<char> {
  Activation activation = Activation::kNone;
};

inline DeviceOutput output_on_device(const Matrix& y, Activation activation) {
  if (activation == Activation::kNone) return {on_device<char>(y)};
  return {{static_cast<char*>(y.data), 2 * y.row_stride, y.col_stride, y.dtype, 1}, activation};
}

// How to read two adjacent scales as floats.
struct ScaleFormat {
  DType dtype = DType::kFloat16;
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
  return {.dtype = dtype,
          .element_bytes = size_of(dtype),
          .run_bytes = kTileRows * size_of(dtype),
          .odd_offset = wide ? 4 : 0,
          .is_half = dtype == DType::kFloat16,
          .even_selector = wide ? 0x3210U : 0x1044U,
          .odd_selector = wide ? 0x3210U : 0x3244U};
}

struct DeviceWeight {
  const char* records = nullptr;
  const int32_t* slot_of_input = nullptr;  // null if input i is in slot i
  int record_bytes = 0;
  int zeros_offset = 0;
  ScaleFormat scales;
  bool settled = false;
};

inline DeviceWeight on_device(const PackedWeight& w) {
  const PackedLayout layout = layout_of(w.spec, w.packing);
  const auto* buffer = static_cast<const char*>(w.data);
  const auto* map = reinterpret_cast<const int32_t*>(buffer + layout.map_offset);
  return {.records = buffer,
          .slot_of_input = w.packing.mapped ? map : nullptr,
          .record_bytes = layout.record_bytes,
          .zeros_offset = layout.zeros_offset,
          .scales = scale_format(w.spec.scale_dtype),
          .settled = w.settled};
}

}  // namespace onchip::cuda
