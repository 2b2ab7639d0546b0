// A thread's scratch rows of fp32, each on its own cache lines and with slack at its end.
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
        // An odd number of lines spreads the rows over a cache's sets.
        pitch_((ceil_div(width + kRowSlack, kLineFloats) | 1) * kLineFloats),
        values_(hwy::AllocateAligned<float>(num_rows * pitch_)) {
    if (values_ == nullptr) throw std::bad_alloc();
    std::fill_n(values_.get(), num_rows * pitch_, 0.0F);
  }

  [[nodiscard]] int64_t pitch() const { return pitch_; }
  std::span<float> operator[](int64_t row) const {
    return {values_.get() + row * pitch_, static_cast<size_t>(width_)};
  }

 private:
  static constexpr int64_t kLineFloats = 16;

  int64_t width_;
  int64_t pitch_;
  hwy::AlignedFreeUniquePtr<float[]> values_;  // NOLINT(modernize-avoid-c-arrays)
};

// The start of a row whose elements are adjacent, else of anything that is in cache.
inline const std::byte* address_to_prefetch(const Matrix& matrix, int64_t row,
                                            const FloatRows& near) {
  if (matrix.col_stride != 1 || row >= matrix.rows)
    return reinterpret_cast<const std::byte*>(near[0].data());
  return matrix.address(row, 0);
}

}  // namespace onchip::cpu
