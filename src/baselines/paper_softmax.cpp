#include "baselines/paper_softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace onchip::baselines {
namespace {

template <bool kCaches>
void softmax(const float* x, float* y, int64_t rows, int64_t cols) {
  for (int64_t row = 0; row < rows; ++row, x += cols, y += cols) {
    float peak = -std::numeric_limits<float>::infinity();
    for (int64_t i = 0; i < cols; ++i) peak = std::max(peak, x[i]);
    float sum = 0;
    for (int64_t i = 0; i < cols; ++i) {
      const float weight = std::exp(x[i] - peak);
      if (kCaches) y[i] = weight;
      sum += weight;
    }
    for (int64_t i = 0; i < cols; ++i) y[i] = (kCaches ? y[i] : std::exp(x[i] - peak)) / sum;
  }
}

}  // namespace

void softmax_cached(const float* x, float* y, int64_t rows, int64_t cols) {
  softmax<true>(x, y, rows, cols);
}

void softmax_recomputed(const float* x, float* y, int64_t rows, int64_t cols) {
  softmax<false>(x, y, rows, cols);
}

}  // namespace onchip::baselines
