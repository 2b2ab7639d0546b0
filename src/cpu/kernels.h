// The vector code, compiled for several instruction sets, and the data that it works on.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cpu/layout.h"
#include "cpu/score_block.h"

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

inline constexpr int64_t kMaxLanes = 16;
inline constexpr int kTileQueries = 12;
inline constexpr int kPanelKeys = 32;

inline constexpr int64_t kChunkKeys = 256;
inline constexpr int kKeysAtOnce = 4;

// Contiguous tokens by their addresses, which are valid up to a whole number of kKeysAtOnce.
struct RowList {
  const std::byte* const* addresses;
  const std::byte* const* upcoming;  // as many, to be fetched; they need not exist
  DType dtype;
  int64_t count;
  int64_t dim;  // a multiple of kMaxLanes
};

struct Kernels {
  const char* name;

  void (*load_rows)(const Matrix& from, Lines to);
  // Multiplies each line by its factor, if there are any.
  // Other threads see streamed rows only after hwy::FlushStream.
  void (*store_rows)(Lines from, const float* factors, const Matrix& to, bool streamed);

  // Adds terms until what remains is about `tolerance` times the row, or less.
  Token (*to_fixed_point)(std::span<const float> inputs, std::span<const int32_t> order,
                          std::span<const Run> runs, float tolerance);
  void (*multiply)(const Tile& tile);

  // Scores to weights, with a line for each query. Gives each query's factor, and its sum unless
  // `sums` is null.
  void (*weigh_rows)(const ScoreBlock& block, float* factors, RowSum* sums);
  // The same with a line for each key, and no option but a positive scale. These two take the
  // queries in whole vectors.
  void (*weigh_columns)(const ScoreBlock& block, float* factors, RowSum* sums);
  void (*scale_columns)(Lines weights, const Window& window, const float* factors);

  // [dim][kTileQueries] times [dim][kPanelKeys].
  void (*dot)(const float* queries, const float* keys, int64_t dim, Lines scores);
  // The same for lines that `pair_up` made, at twice the rate. Null if the processor cannot.
  void (*dot_pairs)(const float* queries, const float* keys, int64_t num_pairs, Lines scores);
  // Packs each two lines of bfloat16 values into one. False if `dot_pairs` would lose a value.
  bool (*pair_up)(const float* lines, int64_t num_pairs, int64_t width, float* pairs);
  // As `dot`, for kTileQueries lines of weights whose pitch is that of kChunkKeys.
  void (*mix)(const float* weights, const float* values, int64_t num_keys, Lines out);

  // The same products for any number of lines, with the tokens read in place.
  void (*dot_rows)(Lines queries, int64_t num_lines, const RowList& keys, Lines scores);
  void (*mix_rows)(Lines weights, int64_t num_lines, const RowList& values, Lines out);
};

// For the best usable target; null if there is none.
const Kernels* kernels();

}  // namespace onchip::cpu
