#include "cpu/attention_block.h"

#include <cfloat>

namespace onchip::cpu {

BlockWorker::BlockWorker(const AttendProblem& problem, int64_t most_lines)
    : p_(problem),
      group_heads_(problem.group_heads()),
      uses_pairs_(can_use_pairs(problem.q.dtype, problem.options)),
      queries_(most_lines, round_up(problem.q.shape[3], kMaxLanes)),
      keys_(problem, problem.k),
      values_(problem, problem.v),
      scores_(kStripLines, kChunkKeys),
      results_(kStripLines, problem.v.shape[3]) {}

int64_t BlockWorker::query_of(int64_t line) const {
  return (block_->lines.begin + line) / group_heads_;
}

Matrix BlockWorker::head_of(const Tensor& tensor, int64_t line) const {
  const int64_t head =
      block_->head.index * group_heads_ + (block_->lines.begin + line) % group_heads_;
  return AttendProblem::query_rows(tensor, block_->head.sequence, head);
}

std::optional<Matrix> BlockWorker::mask_of(int64_t line) const {
  return p_.mask ? std::optional(head_of(*p_.mask, line)) : std::nullopt;
}

KeyRange BlockWorker::keys_seen(Interval<int64_t> lines) const {
  return p_.keys_seen(block_->head.sequence, query_of(lines.begin), query_of(lines.end - 1));
}

void BlockWorker::attend(const AttentionBlock& block, const AttentionBlock& likely_next,
                         WeightedSums& sums) {
  block_ = &block;
  const Sequence& sequence = block.head.sequence;
  const int64_t num_lines = block.lines.size();
  const int64_t dim = p_.q.shape[3];
  sums.reset(num_lines, p_.v.shape[3]);
  for (int64_t line = 0; line < num_lines; ++line) {
    queries_.load_padded(Window{query_of(line), 0, 1, dim}.of(head_of(p_.q, line)), line);
  }

  // Few lines would not repay turning the keys into panels.
  const bool in_place = sequence.num_queries * group_heads_ <= tuning::kMostLinesInPlace;
  for (int64_t first = 0; !in_place && first < num_lines; first += kStripLines) {
    if (first / kStripLines == std::ssize(query_panels_)) {
      query_panels_.emplace_back(kStripLines, dim, kTileQueries, uses_pairs_);
    }
    const Window strip{first, 0, std::min(kStripLines, num_lines - first), dim};
    query_panels_[first / kStripLines].load(strip.of(queries_.matrix(num_lines, dim)));
  }

  // Chunks do not depend on the block's lines, so no bit depends on how those are cut.
  const KeyRange wanted = keys_seen({0, num_lines}).within(block.keys);
  for (int64_t first = wanted.begin - (wanted.begin - block.keys.begin) % kChunkKeys;
       first < wanted.end; first += kChunkKeys) {
    const KeyRange chunk{first, std::min(first + kChunkKeys, block.keys.end)};
    in_place ? attend_in_place(chunk, likely_next, sums) : attend_by_panels(chunk, sums);
  }
}

void BlockWorker::attend_in_place(KeyRange chunk, const AttentionBlock& likely_next,
                                  WeightedSums& sums) {
  const KeyHead& head = block_->head;
  const int64_t num_lines = block_->lines.size();
  const bool is_last = chunk.end >= block_->keys.end;
  const AttentionBlock& ahead = is_last ? likely_next : *block_;
  const int64_t next_key = is_last ? ahead.keys.begin : chunk.end;
  const KeyRange next = ahead.keys.within({next_key, next_key + kChunkKeys});
  for (int64_t first = 0; first < num_lines; first += kStripLines) {
    const Strip strip{{first, std::min(first + kStripLines, num_lines)}, chunk};
    values_.locate(head, chunk, upcoming_);
    kernels_.dot_rows(queries_.from(first), strip.lines.size(), keys_.list(head, chunk, upcoming_),
                      scores_.from(0));
    weigh(strip, scores_.from(0));
    keys_.locate(ahead.head, next, upcoming_);
    kernels_.mix_rows(scores_.from(0), strip.lines.size(), values_.list(head, chunk, upcoming_),
                      results_.from(0));
    add_results(strip, scores_.from(0), sums);
  }
}

void BlockWorker::attend_by_panels(KeyRange chunk, WeightedSums& sums) {
  if (!key_panels_) {
    key_panels_.emplace(kChunkKeys, p_.k.shape[3], kPanelKeys, uses_pairs_);
    value_panels_.emplace(p_.v.shape[3], kChunkKeys, kPanelKeys, /*pairs=*/false);
  }
  key_panels_->load(keys_.matrix(block_->head, chunk));
  value_panels_->load(values_.matrix(block_->head, chunk).transposed());
  const int64_t num_lines = block_->lines.size();
  for (int64_t first = 0; first < num_lines; first += kStripLines) {
    const Interval<int64_t> lines{first, std::min(first + kStripLines, num_lines)};
    const Strip strip{lines, keys_seen(lines).within(chunk)};
    if (strip.keys.size() <= 0) continue;
    const Lines scores = scores_.from(0).shifted(strip.keys.begin - chunk.begin);
    multiply_keys(strip, chunk.begin);
    weigh(strip, scores);
    multiply_values(strip, chunk.begin);
    add_results(strip, scores, sums);
  }
}

// `first_key` is the chunk's.
void BlockWorker::multiply_keys(const Strip& strip, int64_t first_key) const {
  multiply_panels(query_panels_[strip.lines.begin / kStripLines], strip.lines.size(), *key_panels_,
                  {strip.keys.begin - first_key, strip.keys.end - first_key}, scores_.from(0));
}

void BlockWorker::weigh(const Strip& strip, Lines scores) {
  const Sequence& sequence = block_->head.sequence;
  for (int64_t i = 0; i < strip.lines.size(); ++i) {
    const int64_t line = strip.lines.begin + i;
    const Window window{query_of(line), strip.keys.begin, 1, strip.keys.size()};
    const std::optional<Matrix> mask = mask_of(line);
    const Upcoming none = nothing_upcoming(scores);
    float factor = 0;
    kernels_.weigh_rows({nullptr, scores.from(i), window, sequence.num_queries, sequence.num_keys,
                         mask, p_.options, none, none},
                        &factor, &row_sums_[i]);
  }
}

// Weights stay fp32: rounded to bfloat16, they would miss the bound where the values cancel.
void BlockWorker::multiply_values(const Strip& strip, int64_t first_key) const {
  const int64_t skipped = strip.keys.begin - first_key;
  for (int64_t panel = 0; panel * kPanelKeys < p_.v.shape[3]; ++panel) {
    const float* values = value_panels_->panel(panel, false) + skipped * kPanelKeys;
    for (int64_t line = 0; line < strip.lines.size(); line += kTileQueries) {
      kernels_.mix(scores_[line].data() + skipped, values, strip.keys.size(),
                   results_.from(line).shifted(panel * kPanelKeys));
    }
  }
}

void BlockWorker::add_results(const Strip& strip, Lines weights, WeightedSums& sums) {
  const auto is_not_finite = [](float value) { return !(std::abs(value) <= FLT_MAX); };
  std::optional<RowList> values;
  for (int64_t i = 0; i < strip.lines.size(); ++i) {
    const int64_t line = strip.lines.begin + i;
    RowSum sum = row_sums_[i];
    if (sum.sum == 0) continue;
    if (std::ranges::count_if(results_[i], is_not_finite) > 0) {
      if (!values) values = values_.list(block_->head, strip.keys, upcoming_);
      redo_with_care(line, strip.keys, *values, weights[i], results_.from(i));
      sum = {sum.level + std::log(kChunkKeys), sum.sum / kChunkKeys};
    }
    sums.add(line, sum, results_[i].data());
  }
}

// Leaves out the hidden values, since a weight of 0 does not stop a NaN, and divides the weights by
// kChunkKeys, so that no sum of finite values overflows.
void BlockWorker::redo_with_care(int64_t line, KeyRange keys, RowList values, float* weights,
                                 Lines result) const {
  const KeyRange seen = keys_seen({line, line + 1}).within(keys);
  const std::optional<Matrix> mask = mask_of(line);
  const int64_t query = query_of(line);
  KeyRows::Addresses kept;
  values.count = 0;
  for (int64_t key = seen.begin; key < seen.end; ++key) {
    if (mask && load_mask(*mask, query, key) == kHiddenScore) continue;
    weights[values.count] = weights[key - keys.begin] / kChunkKeys;
    kept[values.count++] = values.addresses[key - keys.begin];
  }
  values.addresses = kept.data();
  kernels_.mix_rows({weights, 0}, 1, values, result);
}

void BlockWorker::store(const AttentionBlock& block, const WeightedSums& sums) {
  block_ = &block;
  for (int64_t line = 0; line < block.lines.size(); ++line) {
    const double lse = sums.finish(line, results_[0].data());
    const Window row{query_of(line), 0, 1, p_.v.shape[3]};
    kernels_.store_rows(results_.from(0), nullptr, row.of(head_of(p_.out, line)), false);
    if (p_.lse) head_of(*p_.lse, line).store(row.row, 0, lse);
  }
}

}  // namespace onchip::cpu
