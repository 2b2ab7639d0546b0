// Where each row of a softmax starts, in operands of any rank and strides.
#pragma once

#include <array>
#include <cstdint>

#include "core/scores.h"

namespace onchip::cuda {

// Offsets in elements, and the row's index among the queries if it is causal.
struct RowPlace {
  int64_t x = 0;
  int64_t y = 0;
  int64_t mask = 0;
  int64_t query = 0;

  bool operator==(const RowPlace&) const = default;

  [[nodiscard]] constexpr RowPlace moved(const RowPlace& step, int64_t count) const {
    return {x + count * step.x, y + count * step.y, mask + count * step.mask,
            query + count * step.query};
  }
};

// Numbers the rows in the order of y's memory, with dimensions merged where they can be.
class RowMap {
 public:
  explicit RowMap(const SoftmaxProblem& problem);

  [[nodiscard]] constexpr int64_t num_rows() const { return num_rows_; }

  // From a row to the next.
  [[nodiscard]] const RowPlace& first_step() const { return dims_[0].step; }

  [[nodiscard]] constexpr RowPlace place_of(uint64_t row) const {
    RowPlace place;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int dim = 0; dim < last_; ++dim) {
      const uint64_t rest = row / dims_[dim].size;
      place = place.moved(dims_[dim].step, static_cast<int64_t>(row - rest * dims_[dim].size));
      row = rest;
    }
    return place.moved(dims_[last_].step, static_cast<int64_t>(row));
  }

 private:
  struct Dim {
    int64_t size = 1;
    RowPlace step;
  };

  std::array<Dim, kMaxRank - 1> dims_;
  int last_ = 0;
  int64_t num_rows_ = 1;
};

}  // namespace onchip::cuda
