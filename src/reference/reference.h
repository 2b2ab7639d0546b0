// The plainest fp64 code for each operation: the oracle for tests and `onchip check`.
#pragma once

#include <optional>
#include <vector>

#include "core/plain_weight.h"
#include "core/tensor.h"

namespace onchip::reference {

inline void store_row(const std::vector<double>& values, const Matrix& matrix, int64_t row) {
  for (int64_t col = 0; col < matrix.cols; ++col) matrix.store(row, col, values[col]);
}

// `dense` is [n, k], in any floating-point type.
void dequantize(const PlainWeight& w, const Matrix& dense);

// y = x * w^T + bias, summed in fp64 and rounded once to y's type.
void linear(const Matrix& x, const PlainWeight& w, const std::optional<Matrix>& bias,
            const Matrix& y);

}  // namespace onchip::reference
