// A dense output head. It is a few queries against many keys, so attention's kernel serves it.
#pragma once

#include "core/tokens.h"
#include "cpu/rms_norm.h"
#include "cpu/row_products.h"

namespace onchip::cpu {

inline constexpr int64_t kHeadRows = RowProducts::kRows;

inline void multiply_head(const HeadProblem& p, const FloatRows& x, Interval<int64_t> chunks) {
  const Matrix w = matrix_at(p.w, 0);
  const Matrix logits = matrix_at(p.logits, 0);
  const RowProducts products(w);
  const FloatRows sums(logits.rows, kHeadRows);
  for (int64_t first = chunks.begin * kHeadRows; first < chunks.end * kHeadRows;
       first += kHeadRows) {
    const int64_t count = products.multiply(x.from(0), logits.rows, w, first, sums.from(0));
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
