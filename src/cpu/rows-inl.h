// Rows of the caller's matrices, to and from fp32.
namespace onchip::cpu::HWY_NAMESPACE {

inline void load_row(const Matrix& matrix, int64_t row, std::span<float> values) {
  const int64_t first = row * matrix.row_stride;
  int64_t col = 0;
  for (; matrix.col_stride == 1 && col + kLanes <= std::ssize(values); col += kLanes) {
    StoreU(load_floats(matrix.data, matrix.dtype, first + col), Floats{}, &values[col]);
  }
  for (; col < std::ssize(values); ++col) {
    values[col] =
        static_cast<float>(load_real(matrix.data, matrix.dtype, first + col * matrix.col_stride));
  }
}

inline void store_row(std::span<const float> values, const Matrix& matrix, int64_t row,
                      int64_t first_col) {
  const int64_t first = row * matrix.row_stride + first_col * matrix.col_stride;
  int64_t col = 0;
  for (; matrix.col_stride == 1 && col + kLanes <= std::ssize(values); col += kLanes) {
    store_floats(LoadU(Floats{}, &values[col]), matrix.data, matrix.dtype, first + col);
  }
  for (; col < std::ssize(values); ++col) {
    store_real(matrix.data, matrix.dtype, first + col * matrix.col_stride, values[col]);
  }
}

}  // namespace onchip::cpu::HWY_NAMESPACE
