// A tensor with just the memory that it describes, so that a sanitizer sees any step outside it.
#pragma once

#include <functional>
#include <vector>

#include "core/dtype.h"
#include "onchip/onchip.h"

namespace onchip::fuzz {

// Ends a trial whose call may be right, but would take too much memory or time.
struct TooLarge {};

using Sizes = std::vector<int64_t>;
// The value of the element at this place in row-major order.
using Fill = std::function<double(int64_t)>;

class Array {
 public:
  // Takes all of `view` but its data. `skew` misaligns that.
  Array(const onchip_tensor& view, const Fill& fill, int skew);
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;

  [[nodiscard]] std::vector<double> values() const;
  void remember() { before_ = memory_; }
  [[nodiscard]] bool is_unchanged() const { return memory_ == before_; }
  [[nodiscard]] bool gaps_are_unchanged() const;

  onchip_tensor view;

 private:
  [[nodiscard]] DType dtype() const { return static_cast<DType>(view.dtype); }

  std::vector<uint8_t> memory_;
  std::vector<uint8_t> before_;
  std::vector<int64_t> offsets_;  // of each element in memory_
};

}  // namespace onchip::fuzz
