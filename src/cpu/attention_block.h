// Queries that share a key head, against its keys a chunk at a time.
#pragma once

#include <vector>

#include "cpu/key_rows.h"
#include "cpu/token_panels.h"
#include "cpu/weighted_sums.h"

namespace onchip::cpu {

// Lines that become probabilities together, while their scores are in cache.
inline constexpr int64_t kStripLines = int64_t{2} * kTileQueries;

// A line is one query of one head. A key head's lines are numbered query by query, so that the keys
// which they see move one way.
struct AttentionBlock {
  KeyHead head;
  Interval<int64_t> lines;  // they start a strip
  KeyRange keys;
};

// One thread's buffers.
class BlockWorker {
 public:
  BlockWorker(const AttendProblem& problem, int64_t most_lines);

  // It fetches the first keys of `likely_next` meanwhile.
  void attend(const AttentionBlock& block, const AttentionBlock& likely_next, WeightedSums& sums);
  void store(const AttentionBlock& block, const WeightedSums& sums);

 private:
  // The keys are counted from the sequence's start, and the lines from the block's.
  struct Strip {
    Interval<int64_t> lines;
    KeyRange keys;
  };

  [[nodiscard]] int64_t query_of(int64_t line) const;
  [[nodiscard]] Matrix head_of(const Tensor& tensor, int64_t line) const;
  [[nodiscard]] std::optional<Matrix> mask_of(int64_t line) const;
  [[nodiscard]] KeyRange keys_seen(Interval<int64_t> lines) const;

  void attend_in_place(KeyRange chunk, const AttentionBlock& likely_next, WeightedSums& sums);
  void attend_by_panels(KeyRange chunk, WeightedSums& sums);
  void multiply_keys(const Strip& strip, int64_t first_key) const;
  void weigh(const Strip& strip, Lines scores);
  void multiply_values(const Strip& strip, int64_t first_key) const;
  void add_results(const Strip& strip, Lines weights, WeightedSums& sums);
  void redo_with_care(int64_t line, KeyRange keys, RowList values, float* weights,
                      Lines result) const;

  const Kernels& kernels_ = *kernels();
  const AttendProblem& p_;
  const int64_t group_heads_;
  const bool uses_pairs_;
  const AttentionBlock* block_ = nullptr;

  FloatRows queries_;
  KeyRows keys_;
  KeyRows values_;
  KeyRows::Addresses upcoming_{};

  // Only for sequences with many lines.
  std::vector<TokenPanels> query_panels_;  // for each strip
  std::optional<TokenPanels> key_panels_;
  std::optional<TokenPanels> value_panels_;

  // For one strip.
  FloatRows scores_;
  FloatRows results_;
  std::array<RowSum, kStripLines> row_sums_{};
};

}  // namespace onchip::cpu
