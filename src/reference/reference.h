// The plainest fp64 code for each operation: the oracle for tests and `onchip check`.
#pragma once

#include <optional>

#include "core/plain_weight.h"
#include "core/tensor.h"

namespace onchip::reference {

// `dense` is [n, k], in any floating-point type.
void dequantize(const PlainWeight& w, const Matrix& dense);

// y = x * w^T + bias, summed in fp64 and rounded once to y's type.
void linear(const Matrix& x, const PlainWeight& w, const std::optional<Matrix>& bias,
            const Matrix& y);

}  // namespace onchip::reference
