// A dense output head. It is a few queries against many keys, so attention's kernel serves it.
#pragma once

#include <array>

#include "core/tokens.h"
#include "cpu/rms_norm.h"

namespace onchip::cpu {

// Rows of w that stay in cache while all of x goes by.
inline constexpr int64_t kHeadRows = 16;

inline void multiply_head(const HeadProblem& p, const FloatRows& x, Interval<int64_t> chunks) {
  const Matrix w = matrix_at(p.w, 0);
  const Matrix logits = matrix_at(p.logits, 0);
  const int64_t dim = round_up(w.cols, kMaxLanes);
  const bool in_place = w.col_stride == 1 && dim == w.cols;
  const FloatRows copies(in_place ? 0 : kHeadRows, dim);
  const FloatRows sums(logits.rows, kHeadRows);
  std::array<const std::byte*, kHeadRows> rows{};
  std::array<const std::byte*, kHeadRows> upcoming{};
  for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
    const int64_t first = chunk * kHeadRows;
    const int64_t count = std::min(kHeadRows, w.rows - first);
    Matrix source = Window{first, 0, count, w.cols}.of(w);
    if (!in_place) {
      copies.load_padded(source, 0);
      source = copies.matrix(count, dim);
    }
    for (int64_t i = 0; i < kHeadRows; ++i) {
      rows[i] = source.address(std::min(i, count - 1), 0);
      upcoming[i] = w.address(std::min(first + kHeadRows + i, w.rows - 1), 0);
    }
    kernels()->dot_rows(x.from(0), logits.rows,
                        {rows.data(), upcoming.data(), source.dtype, count, dim}, sums.from(0));
    kernels()->store_rows(sums.from(0), nullptr, Window{0, first, logits.rows, count}.of(logits),
                          false);
  }
}

inline void output_head(const HeadProblem& p) {
  const Matrix x = matrix_at(p.x, 0);
  const FloatRows normed(x.rows, round_up(x.cols, kMaxLanes));
  RmsNorm(row_of(p.norm), p.norm_eps).load(x, normed);
  parallel_for(ceil_div(p.w.shape[0], kHeadRows), kHeadRows * x.cols,
               [&](int64_t begin, int64_t end) {
                 multiply_head(p, normed, {begin, end});
               });
}

}  // namespace onchip::cpu
