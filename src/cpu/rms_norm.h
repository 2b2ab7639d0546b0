// RMSNorm on rows of fp32.
#pragma once

#include <cmath>
#include <numeric>

#include "core/parallel.h"
#include "cpu/float_rows.h"

namespace onchip::cpu {

inline double sum_of_squares(std::span<const float> values) {
  return std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(),
                               [](double value) { return value * value; });
}

// Without weights it changes nothing.
class RmsNorm {
 public:
  RmsNorm(const std::optional<Matrix>& weights, double eps)
      : weights_(weights ? weights->cols : 0), eps_(eps) {
    if (!weights_.empty()) kernels()->load_rows(*weights, {weights_.data(), 0});
  }

  void apply(float* row) const {
    const size_t size = weights_.size();
    if (size == 0) return;
    const double mean = sum_of_squares({row, size}) / static_cast<double>(size);
    const auto factor = static_cast<float>(1 / std::sqrt(mean + eps_));
    for (size_t i = 0; i < size; ++i) row[i] = row[i] * factor * weights_[i];
  }

  // Padded with zeros, as `rows` is wide.
  void load(const Matrix& x, const FloatRows& rows) const {
    parallel_for(x.rows, x.cols, [&](int64_t begin, int64_t end) {
      rows.load_padded(Window{begin, 0, end - begin, x.cols}.of(x), begin);
      for (int64_t row = begin; row < end; ++row) apply(rows[row].data());
    });
  }

 private:
  std::vector<float> weights_;
  double eps_;
};

}  // namespace onchip::cpu
