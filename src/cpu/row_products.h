// A few lines times the rows of a matrix, which are read where they lie if they are whole vectors.
#pragma once

#include <array>

#include "cpu/float_rows.h"

namespace onchip::cpu {

class RowProducts {
 public:
  // Those that stay in cache while all the lines go by.
  static constexpr int64_t kRows = 16;

  // For matrices with the columns of `like`. The lines need zeros up to `dim()`.
  explicit RowProducts(const Matrix& like)
      : dim_(round_up(like.cols, kMaxLanes)),
        in_place_(like.col_stride == 1 && dim_ == like.cols),
        copies_(in_place_ ? 0 : kRows, dim_) {}

  [[nodiscard]] int64_t dim() const { return dim_; }

  // With up to kRows rows from `first` on, and returns their number. It writes whole kKeysAtOnce.
  int64_t multiply(Lines lines, int64_t num_lines, const Matrix& matrix, int64_t first,
                   Lines products) const {
    const int64_t count = std::min(kRows, matrix.rows - first);
    Matrix source = Window{first, 0, count, matrix.cols}.of(matrix);
    if (!in_place_) {
      copies_.load_padded(source, 0);
      source = copies_.matrix(count, dim_);
    }
    std::array<const std::byte*, kRows> rows{};
    std::array<const std::byte*, kRows> upcoming{};
    for (int64_t i = 0; i < kRows; ++i) {
      rows[i] = source.address(std::min(i, count - 1), 0);
      upcoming[i] = matrix.address(std::min(first + kRows + i, matrix.rows - 1), 0);
    }
    kernels_.dot_rows(lines, num_lines, {rows.data(), upcoming.data(), source.dtype, count, dim_},
                      products);
    return count;
  }

 private:
  const Kernels& kernels_ = *kernels();
  int64_t dim_;
  bool in_place_;
  FloatRows copies_;
};

}  // namespace onchip::cpu
