// The vector code, compiled for several instruction sets, and the data that it works on.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/scores.h"
#include "cpu/layout.h"

namespace onchip::cpu {

inline constexpr int kMaxRunWords = 16;
inline constexpr int kTileTerms = 8;

// Positions of one group. Their words may hold a neighbour's codes too, which meet zeros in x.
struct Run {
  int32_t group;
  int32_t begin;
  int32_t end;
  int32_t first_word;
  int32_t first_slot;  // in a term's values
  int32_t end_slot;
  double weight_norm;  // the root of its group's energy

  template <class T>
  [[nodiscard]] std::span<T> slots_in(std::span<T> row) const {
    return row.subspan(first_slot, end_slot - first_slot);
  }
};

// A row of 16-bit fixed-point numbers, with a step for each run.
struct Term {
  struct Scale {
    float step;  // 0 where the run is empty
    int32_t sum;
  };
  float gain;  // on top of the steps
  std::vector<int16_t> values;
  std::vector<Scale> scales;
};

// A row of x, as a sum of terms.
struct Token {
  std::vector<Term> terms;
  double squared_error = 0;  // a high estimate of what the remainder would add to the row of y
};

// Some runs of one panel, times up to kTileTerms terms.
struct Tile {
  const Layout& w;
  int64_t panel;
  std::span<const Run> runs;
  int64_t first_run;
  std::span<const Term* const> terms;
  float* sums;  // [term][kPanelRows], written
};

inline constexpr int kTileQueries = 12;
inline constexpr int kPanelKeys = 32;
// Floats past the end of a row of scores that kernels may overwrite.
inline constexpr int kRowSlack = 32;

// Rows that the caller will soon read and write.
struct Prefetch {
  const std::byte* input;
  const std::byte* output;
  int element_bytes;
};

struct ScoreRow {
  std::span<float> scores;  // only those of `keys` are read
  KeyRange keys;
  int64_t query;
  const std::optional<Matrix>& mask;
  const ScoreOptions& options;
  Prefetch ahead;
};

struct Kernels {
  const char* name;
  void (*load_row)(const Matrix& matrix, int64_t row, int64_t first_col, std::span<float> values);
  void (*store_row)(std::span<const float> values, float factor, const Matrix& matrix, int64_t row,
                    int64_t first_col);
  // Adds terms until what remains is about `tolerance` times the row, or less.
  Token (*to_fixed_point)(std::span<const float> inputs, std::span<const int32_t> order,
                          std::span<const Run> runs, float tolerance);
  void (*multiply)(const Tile& tile);
  // Returns the factor that makes the weights probabilities.
  float (*to_weights)(const ScoreRow& row);
  // [dim][kTileQueries] times [dim][kPanelKeys].
  void (*dot)(const float* queries, const float* keys, int64_t dim, float* scores, int64_t pitch);
};

// For the best instruction set that the processor has; null if it has none that onchip uses.
const Kernels* kernels();

}  // namespace onchip::cpu
