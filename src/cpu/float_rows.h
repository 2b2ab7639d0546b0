// Scratch rows of fp32, not initialized, each on its own cache lines and with slack at its end.
#pragma once

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <new>

#include "cpu/kernels.h"

namespace onchip::cpu {

class FloatRows {
 public:
  FloatRows(int64_t num_rows, int64_t width)
      : width_(width),
        pitch_(pitch_for(width)),
        values_(hwy::AllocateAligned<float>(std::max<int64_t>(num_rows * pitch_, 1))) {
    if (values_ == nullptr) throw std::bad_alloc();
  }

  [[nodiscard]] Lines from(int64_t row) const { return {values_.get() + row * pitch_, pitch_}; }
  std::span<float> operator[](int64_t row) const {
    return {from(row).data, static_cast<size_t>(width_)};
  }

  [[nodiscard]] Matrix matrix(int64_t rows, int64_t cols) const {
    return {values_.get(), DType::kFloat32, rows, cols, pitch_, 1};
  }

  // Into the rows from `first` on, with zeros up to their width.
  void load_padded(const Matrix& rows, int64_t first) const {
    kernels()->load_rows(rows, from(first));
    for (int64_t i = 0; i < rows.rows; ++i)
      std::ranges::fill((*this)[first + i].subspan(rows.cols), 0.0F);
  }

 private:
  int64_t width_;
  int64_t pitch_;
  hwy::AlignedFreeUniquePtr<float[]> values_;  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace onchip::cpu
