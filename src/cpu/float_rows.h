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
        // An odd number of lines spreads the rows over a cache's sets.
        pitch_((ceil_div(width + kRowSlack, kLineFloats) | 1) * kLineFloats),
        values_(hwy::AllocateAligned<float>(std::max<int64_t>(num_rows * pitch_, 1))) {
    if (values_ == nullptr) throw std::bad_alloc();
  }

  [[nodiscard]] Lines from(int64_t row) const { return {values_.get() + row * pitch_, pitch_}; }
  std::span<float> operator[](int64_t row) const {
    return {from(row).data, static_cast<size_t>(width_)};
  }

 private:
  static constexpr int64_t kLineFloats = kCacheLineBytes / sizeof(float);

  int64_t width_;
  int64_t pitch_;
  hwy::AlignedFreeUniquePtr<float[]> values_;  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace onchip::cpu
