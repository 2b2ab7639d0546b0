// The CPU baselines of "Attention in SRAM" (arXiv 2407.13885): softmax along the rows of a
// contiguous matrix, in plain loops on one core. Only benchmarks use them.
#pragma once

#include <cstdint>

namespace onchip::baselines {

// Keeps each exponential in y until the division.
void softmax_cached(const float* x, float* y, int64_t rows, int64_t cols);
// Computes each exponential again for the division.
void softmax_recomputed(const float* x, float* y, int64_t rows, int64_t cols);

}  // namespace onchip::baselines
