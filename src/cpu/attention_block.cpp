#include "cpu/attention_block.h"

namespace onchip::cpu {

BlockWorker::BlockWorker(const AttendProblem& problem, int64_t most_lines)
    : p_(problem),
      group_heads_(problem.group_heads()),
      uses_pairs_(can_use_pairs(problem.q.dtype, problem.options)),
      queries_(most_lines, round_up(problem.q.shape[3], kMaxLanes)),
      keys_(problem, problem.k),
      values_(problem, problem.v),
      scores_(kStripLines, kChunkKeys),
      weight_pairs_(kStripLines, kChunkKeys),
      results_(kStripLines, problem.v.shape[3]) {}

int64_t BlockWorker::query_of(int64_t line) const {
  return (block_->lines.begin + line) / group_heads_;
}

Matrix BlockWorker::head_of(const Tensor& tensor, int64_t line) const {
  const int64_t head =
      block_->head.index * group_heads_ + (block_->lines.begin + line) % group_heads_;
  return AttendProblem::query_rows(tensor, block_->head.sequence, head);
}

KeyRange BlockWorker::keys_seen(Interval<int64_t> lines) const {
  return p_.keys_seen(block_->head.sequence, query_of(lines.begin), query_of(lines.end - 1));
}

void BlockWorker::attend(const AttentionBlock& block, WeightedSums& sums) {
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
    in_place ? attend_in_place(chunk, sums) : attend_by_panels(chunk, sums);
  }
}

void BlockWorker::attend_in_place(KeyRange chunk, WeightedSums& sums) {
  const KeyHead& head = block_->head;
  const int64_t num_lines = block_->lines.size();
  const KeyRange next{chunk.end, std::min(chunk.end + kChunkKeys, keys_seen({0, num_lines}).end)};
  for (int64_t first = 0; first < num_lines; first += kStripLines) {
    const Strip strip{{first, std::min(first + kStripLines, num_lines)}, chunk};
    values_.locate(head, chunk, upcoming_);
    kernels_.dot_rows(queries_.from(first), strip.lines.size(), keys_.list(head, chunk, upcoming_),
                      scores_.from(0));
    weigh(strip, scores_.from(0));
    keys_.locate(head, next, upcoming_);
    kernels_.mix_rows(scores_.from(0), strip.lines.size(), values_.list(head, chunk, upcoming_),
                      results_.from(0));
    add_results(strip, scores_.from(0), sums);
  }
}

void BlockWorker::attend_by_panels(KeyRange chunk, WeightedSums& sums) {
  if (!key_panels_) {
    key_panels_.emplace(kChunkKeys, p_.k.shape[3], kPanelKeys, uses_pairs_);
    value_panels_.emplace(p_.v.shape[3], kChunkKeys, kPanelKeys, uses_pairs_);
  }
  key_panels_->load(keys_.matrix(block_->head, chunk));
  value_panels_->load(values_.matrix(block_->head, chunk).transposed());
  const int64_t num_lines = block_->lines.size();
  for (int64_t first = 0; first < num_lines; first += kStripLines) {
    const Interval<int64_t> lines{first, std::min(first + kStripLines, num_lines)};
    const KeyRange seen = keys_seen(lines).within(chunk);
    if (seen.size() <= 0) continue;
    // In whole pairs of keys.
    const int64_t skipped = (seen.begin - chunk.begin) / 2 * 2;
    const KeyRange pairs{chunk.begin + skipped, chunk.begin + round_up(seen.end - chunk.begin, 2)};
    const Strip strip{lines, pairs.within(chunk)};
    const Lines scores = scores_.from(0).shifted(skipped);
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
    const auto mask = p_.mask ? std::optional(head_of(*p_.mask, line)) : std::nullopt;
    const Upcoming none = nothing_upcoming(scores);
    float factor = 0;
    kernels_.weigh_rows({nullptr, scores.from(i), window, sequence.num_queries, sequence.num_keys,
                         mask, p_.options, none, none},
                        &factor, &row_sums_[i]);
    scores[i][window.cols] = 0;  // completes an odd last pair
  }
}

void BlockWorker::multiply_values(const Strip& strip, int64_t first_key) const {
  const bool paired = value_panels_->are_paired();
  const int64_t keys_per_line = paired ? 2 : 1;
  const int64_t num_lines = ceil_div(strip.keys.size(), keys_per_line);
  const int64_t skipped = strip.keys.begin - first_key;
  Lines weights = scores_.from(0).shifted(skipped);
  if (paired) {
    const Lines pairs = weight_pairs_.from(0);
    const int64_t num_rows = round_up(strip.lines.size(), kTileQueries);
    kernels_.store_rows(weights, nullptr,
                        {pairs.data, DType::kBFloat16, num_rows, 2 * num_lines, 2 * pairs.pitch, 1},
                        false);
    weights = pairs;
  }
  const auto mix = paired ? kernels_.mix_pairs : kernels_.mix;
  for (int64_t panel = 0; panel * kPanelKeys < p_.v.shape[3]; ++panel) {
    const float* values =
        value_panels_->panel(panel, paired) + skipped / keys_per_line * kPanelKeys;
    for (int64_t line = 0; line < strip.lines.size(); line += kTileQueries) {
      mix(weights[line], values, num_lines, results_.from(line).shifted(panel * kPanelKeys));
    }
  }
}

void BlockWorker::add_results(const Strip& strip, Lines weights, WeightedSums& sums) {
  const bool hides = p_.mask ||
                     keys_seen({strip.lines.begin, strip.lines.begin + 1}).end < strip.keys.end ||
                     keys_seen({strip.lines.end - 1, strip.lines.end}).begin > strip.keys.begin;
  for (int64_t i = 0; i < strip.lines.size(); ++i) {
    const int64_t line = strip.lines.begin + i;
    if (hides &&
        std::ranges::count_if(results_[i], [](float value) { return std::isnan(value); }) > 0) {
      redo_without_hidden_values(line, strip.keys, weights[i], results_.from(i));
    }
    sums.add(line, row_sums_[i], results_[i].data());
  }
}

// A hidden value weighs 0, which does not stop a NaN.
void BlockWorker::redo_without_hidden_values(int64_t line, KeyRange keys, float* weights,
                                             Lines result) {
  const KeyRange seen = keys_seen({line, line + 1}).within(keys);
  RowList rows = values_.list(block_->head, keys, upcoming_);
  KeyRows::Addresses kept;
  rows.count = 0;
  for (int64_t key = seen.begin; key < seen.end; ++key) {
    if (p_.mask && load_mask(head_of(*p_.mask, line), query_of(line), key) == kHiddenScore)
      continue;
    weights[rows.count] = weights[key - keys.begin];
    kept[rows.count++] = rows.addresses[key - keys.begin];
  }
  rows.addresses = kept.data();
  kernels_.mix_rows({weights, 0}, 1, rows, result);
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
