// Attention's results so far: for each line, its weights' sum and its weighted values. They are
// fp64, so that rounding does not grow with the number of chunks.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "cpu/score_block.h"

namespace onchip::cpu {

class WeightedSums {
 public:
  void reset(int64_t num_lines, int64_t dim) {
    dim_ = dim;
    sums_.assign(num_lines, {kHiddenScore, 0});
    values_.assign(num_lines * dim, 0);
  }

  template <class Real>
  void add(int64_t line, RowSum part, const Real* values) {
    if (part.sum == 0) return;
    RowSum& whole = sums_[line];
    double* totals = values_.data() + line * dim_;
    if (part.level > whole.level) {
      const double kept = std::exp(whole.level - part.level);
      for (int64_t i = 0; i < dim_; ++i) totals[i] = totals[i] * kept + values[i];
      whole = {part.level, whole.sum * kept + part.sum};
    } else {
      const double share = std::exp(part.level - whole.level);
      for (int64_t i = 0; i < dim_; ++i) totals[i] += share * values[i];
      whole.sum += share * part.sum;
    }
  }

  void add(const WeightedSums& other) {
    for (int64_t line = 0; line < std::ssize(sums_); ++line) {
      add(line, other.sums_[line], other.values_.data() + line * dim_);
    }
  }

  // Returns the log of the sum of exponentials.
  double finish(int64_t line, float* out) const {
    const RowSum whole = sums_[line];
    const double factor = whole.sum == 0 ? 0 : 1 / whole.sum;
    for (int64_t i = 0; i < dim_; ++i)
      out[i] = static_cast<float>(factor * values_[line * dim_ + i]);
    return whole.level + std::log(whole.sum);
  }

 private:
  int64_t dim_ = 0;
  std::vector<RowSum> sums_;
  std::vector<double> values_;
};

}  // namespace onchip::cpu
