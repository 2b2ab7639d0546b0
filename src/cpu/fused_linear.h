// The fusions of `linear`, around a product in fp32 rows that stay in cache. A row of the product
// may be computed twice, so a residual that is y cannot be added as the panels end.
#pragma once

#include <numbers>

#include "cpu/linear.h"
#include "cpu/rms_norm.h"

namespace onchip::cpu {

// Both activations are x * sigmoid(z). The results take the first half of the row.
inline void gate_pairs(Activation activation, std::span<float> row) {
  constexpr float kGeluSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  for (size_t i = 0; i < row.size() / 2; ++i) {
    const float x = row[2 * i];
    const float z =
        activation == Activation::kSwiGlu ? x : kGeluSlope * (x + 0.044715F * x * x * x);
    row[i] = x / (1 + std::exp(-z)) * row[2 * i + 1];
  }
}

// The rows of `products` are those of y from `first` on.
inline void finish_rows(const LinearProblem& p, const FloatRows& products, int64_t first,
                        Interval<int64_t> rows) {
  const LinearFusions<Matrix>& fusions = p.fusions;
  std::vector<float> residual(fusions.residual ? p.y.cols : 0);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const std::span<float> values = products[row];
    const Window place{first + row, 0, 1, p.y.cols};
    if (fusions.gated()) gate_pairs(fusions.activation, values);
    if (fusions.residual) kernels()->load_rows(place.of(*fusions.residual), {residual.data(), 0});
    for (size_t i = 0; i < residual.size(); ++i) values[i] += residual[i];
    kernels()->store_rows(products.from(row), nullptr, place.of(p.y), false);
  }
}

inline void fused_linear(const LinearProblem& p) {
  const int64_t n = p.w.spec.n;
  const int64_t most_rows = std::min(p.x.rows, kTokensPerPass);
  const RmsNorm norm(p.fusions.norm, p.fusions.norm_eps);
  const FloatRows inputs(most_rows, p.x.cols);
  const FloatRows products(most_rows, n);
  // A gated output carries the errors of two products.
  const double budget = error_budget(p.y.dtype) / (p.fusions.gated() ? 2 : 1);
  for (int64_t first = 0; first < p.x.rows; first += most_rows) {
    const int64_t count = std::min(most_rows, p.x.rows - first);
    norm.load(Window{first, 0, count, p.x.cols}.of(p.x), inputs);
    linear({inputs.matrix(count, p.x.cols), p.w, p.bias, products.matrix(count, n), p.options},
           budget);
    parallel_for(count, 2 * n, [&](int64_t begin, int64_t end) {
      finish_rows(p, products, first, {begin, end});
    });
  }
}

}  // namespace onchip::cpu
