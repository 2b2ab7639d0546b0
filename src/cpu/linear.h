// y = x * dequantize(w)^T + bias, on the CPU's vector units.
#pragma once

#include "core/backend.h"

namespace onchip::cpu {

inline constexpr int64_t kTokensPerPass = 64;

// The relative error that rounding x may cause. The result's own rounding takes the rest of its
// bound.
constexpr double error_budget(DType result) {
  if (result == DType::kFloat32) return 1e-5;
  return result == DType::kFloat16 ? 3.5e-4 : 2.5e-3;
}

// The product alone, with no fusions.
void linear(const LinearProblem& problem, double budget);

inline void linear(const LinearProblem& problem) { linear(problem, error_budget(problem.y.dtype)); }

}  // namespace onchip::cpu
