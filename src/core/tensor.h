// A view of the caller's memory, and the checks that operations share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <ostream>
#include <span>

#include "core/device.h"
#include "core/dtype.h"
#include "core/status.h"

namespace onchip {

inline constexpr int kMaxRank = 8;

struct Shape {
  int rank = 0;
  std::array<int64_t, kMaxRank> sizes{};

  Shape() = default;
  Shape(std::initializer_list<int64_t> list);

  int64_t operator[](int dim) const { return sizes[dim]; }
  bool operator==(const Shape& other) const;
  [[nodiscard]] bool empty() const;
};

std::ostream& operator<<(std::ostream& out, const Shape& shape);

struct Tensor {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  Device device;
  Shape shape;
  std::array<int64_t, kMaxRank> strides{};  // in elements

  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data);
  }
};

// A contiguous tensor on the CPU.
Tensor host_tensor(void* data, DType dtype, const Shape& shape);

// A view of two dimensions, as back ends take it.
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t row_stride = 0;
  int64_t col_stride = 0;

  [[nodiscard]] std::byte* address(int64_t row, int64_t col) const {
    return static_cast<std::byte*>(data) + (row * row_stride + col * col_stride) * size_of(dtype);
  }
  [[nodiscard]] double load(int64_t row, int64_t col) const {
    return load_real(data, dtype, row * row_stride + col * col_stride);
  }
  void store(int64_t row, int64_t col, double value) const {
    store_real(data, dtype, row * row_stride + col * col_stride, value);
  }
  [[nodiscard]] Matrix transposed() const {
    return {data, dtype, cols, rows, col_stride, row_stride};
  }
};

// A tensor as a list of its last two dimensions.
int64_t num_matrices(const Tensor& tensor);
Matrix matrix_at(const Tensor& tensor, int64_t index);

// The tensor's last dimension, as one row.
inline Matrix row_of(const Tensor& tensor) {
  const int last = tensor.shape.rank - 1;
  return {tensor.data, tensor.dtype, 1, tensor.shape[last], 0, tensor.strides[last]};
}

inline std::optional<Matrix> row_of(const std::optional<Tensor>& tensor) {
  return tensor ? std::optional(row_of(*tensor)) : std::nullopt;
}

// An argument, with the names that an error about it needs.
struct Argument {
  const char* op;
  const char* name;
  const Tensor& tensor;
};

std::ostream& operator<<(std::ostream& out, const Argument& argument);

// It has one of `dtypes`, lies on `device`, and its pointer and sizes are usable.
Status check_operand(const Argument& argument, std::initializer_list<DType> dtypes, Device device);
// As above, and it has `rank` dimensions, which `meaning` names.
Status check_array(const Argument& argument, std::initializer_list<DType> dtypes, Device device,
                   int rank, const char* meaning);
// As the first, and it is contiguous, on the CPU and of rank `rank`.
Status check_host_array(const Argument& argument, std::initializer_list<DType> dtypes, int rank);
// `meaning` says in symbols what the shape should be.
Status check_shape(const Argument& argument, const Shape& expected, const char* meaning);
// No two of its elements share an address.
Status check_writable(const Argument& output);
// They lie one after the other, or side by side in one buffer.
Status check_apart(const Argument& output, const Argument& input);

// The caller's memory, for a call to overwrite.
struct Scratch {
  void* data = nullptr;
  int64_t num_bytes = 0;
};

// It is aligned, and its first `needed` bytes exist and lie apart from `others`.
Status check_scratch(Scratch scratch, int64_t needed, std::span<const Argument> others);

}  // namespace onchip
