// The comparison with the fp64 reference.
#pragma once

#include <cmath>

#include "reference/reference.h"
#include "support/weights.h"

namespace onchip::testing {

// The contract's bound on relative L2 error, for a result of this type.
constexpr double tolerance(DType dtype) {
  if (dtype == DType::kFloat16) return 5e-4;
  return dtype == DType::kBFloat16 ? 4e-3 : 2e-5;
}

inline HostMatrix exact_linear(HostMatrix x, const PlainWeight& w,
                               const std::optional<Matrix>& bias = {}) {
  HostMatrix y{DType::kFloat64, x.rows, w.spec().n};
  reference::linear(x.view(), w, bias, y.view());
  return y;
}

// NaN if `got` holds one, so that `error <= bound` fails.
inline double relative_error(const HostMatrix& got, const HostMatrix& exact) {
  double error = 0;
  double norm = 0;
  for (int64_t i = 0; i < exact.rows * exact.cols; ++i) {
    error += (got[i] - exact[i]) * (got[i] - exact[i]);
    norm += exact[i] * exact[i];
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

}  // namespace onchip::testing
