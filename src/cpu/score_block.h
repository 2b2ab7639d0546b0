// A block of scores in a thread's scratch memory, as softmax and attention hand it to the kernels.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/math.h"
#include "core/scores.h"
#include "cpu/tuning.h"

namespace onchip::cpu {

inline constexpr int64_t kCacheLineBytes = 64;
// Floats past the end of a line of scores that kernels may overwrite.
inline constexpr int kRowSlack = 32;

// An odd number of cache lines spreads the rows over a cache's sets.
constexpr int64_t pitch_for(int64_t width) {
  constexpr int64_t kLineFloats = kCacheLineBytes / sizeof(float);
  return (ceil_div(width + kRowSlack, kLineFloats) | 1) * kLineFloats;
}

struct Lines {
  float* data;
  int64_t pitch;

  float* operator[](int64_t line) const { return data + line * pitch; }
  [[nodiscard]] Lines from(int64_t line) const { return {data + line * pitch, pitch}; }
  [[nodiscard]] Lines shifted(int64_t cols) const { return {data + cols, pitch}; }
};

// A rectangle in a matrix.
struct Window {
  int64_t row;
  int64_t col;
  int64_t rows;
  int64_t cols;

  [[nodiscard]] Matrix of(const Matrix& whole) const {
    return {whole.address(row, col), whole.dtype, rows, cols, whole.row_stride, whole.col_stride};
  }
};

// Memory that the caller will soon need, in lines like the block's. It need not exist.
struct Upcoming {
  uintptr_t address;
  int64_t pitch_bytes;
  int64_t element_bytes;
};

// Points at what is in cache already, so that kernels need no branch.
inline Upcoming nothing_upcoming(Lines near) {
  return {reinterpret_cast<uintptr_t>(near.data), 0, 0};
}

// `lines`, moved on by `offset` elements.
inline Upcoming upcoming(const Matrix& lines, int64_t offset, Lines near) {
  if (lines.col_stride != 1) return nothing_upcoming(near);
  const int64_t size = size_of(lines.dtype);
  return {reinterpret_cast<uintptr_t>(lines.data) + offset * size, lines.row_stride * size, size};
}

struct ScoreBlock {
  const Matrix* source;  // of the lines; null if their visible scores are in place
  Lines scores;
  const Window& window;
  int64_t num_queries;  // of the whole matrix, as is the mask
  int64_t num_keys;
  const std::optional<Matrix>& mask;
  const ScoreOptions& options;
  Upcoming input;
  Upcoming output;
};

// What a row's weights, each exp(score - level), add up to.
struct RowSum {
  double level;
  double sum;
};

// Makes weights with this sum probabilities, or zeros if nothing is kept.
inline float factor_for(double sum) { return sum == 0 ? 0 : static_cast<float>(1 / sum); }

inline int64_t rows_per_block(int64_t cols) {
  return std::max<int64_t>(tuning::kBlockScores / cols, 1);
}

}  // namespace onchip::cpu
