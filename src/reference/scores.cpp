#include "reference/scores.h"

#include <cmath>
#include <vector>

#include "core/parallel.h"
#include "reference/reference.h"

namespace onchip::reference {
namespace {

bool is_kept(KeyRange visible, const std::optional<Matrix>& mask, int64_t query, int64_t key) {
  return visible.holds({key, key + 1}) && (!mask || load_mask(*mask, query, key) != kHiddenScore);
}

// Returns the log of the sum of exponentials.
double to_probabilities(std::vector<double>& row, int64_t query, int64_t num_queries,
                        const std::optional<Matrix>& mask, const ScoreOptions& options) {
  const KeyRange visible = visible_keys(options, query, num_queries, std::ssize(row));
  double peak = kHiddenScore;
  for (int64_t key = 0; key < std::ssize(row); ++key) {
    double score = options.scale * row[key];
    if (options.softcap != 0) score = options.softcap * std::tanh(score / options.softcap);
    row[key] = is_kept(visible, mask, query, key)
                   ? score + (mask ? load_mask(*mask, query, key) : 0)
                   : kHiddenScore;
    peak = std::max(peak, row[key]);
  }
  double sum = 0;
  for (double& score : row) {
    score = score == kHiddenScore ? 0 : std::exp(score - peak);
    sum += score;
  }
  for (double& score : row) score /= sum == 0 ? 1 : sum;
  return peak + std::log(sum);
}

double dot(const Matrix& q, int64_t query, const Matrix& k, int64_t key) {
  double sum = 0;
  for (int64_t i = 0; i < q.cols; ++i) sum += q.load(query, i) * k.load(key, i);
  return sum;
}

void attend_one_head(const AttentionProblem& p, int64_t head) {
  const Matrix q = matrix_at(p.q, head);
  const Matrix k = matrix_at(p.k, p.key_head(head));
  const Matrix out = matrix_at(p.out, head);
  std::vector<double> row(k.rows);
  std::vector<double> folded(k.rows);
  for (int64_t query = 0; query < q.rows; ++query) {
    for (int64_t key = 0; key < k.rows; ++key) row[key] = dot(q, query, k, key);
    to_probabilities(row, query, q.rows, matrix_at(p.mask, head), p.options);
    if (p.reduce == Reduce::kNone) store_row(row, out, query);
    for (int64_t key = 0; key < k.rows; ++key) {
      const bool adds = p.reduce == Reduce::kSum || std::isnan(row[key]);
      folded[key] = adds ? folded[key] + row[key] : std::max(folded[key], row[key]);
    }
  }
  if (p.reduce != Reduce::kNone) store_row(folded, out, 0);
}

void attend_one_query(const AttendProblem& p, const Sequence& sequence, int64_t head,
                      int64_t query) {
  const auto rows_of = [&](const Tensor& tensor) {
    return AttendProblem::query_rows(tensor, sequence, head);
  };
  const auto token_of = [&](const Tensor& tensor, int64_t key) {
    return p.key_rows(tensor, sequence, head / p.group_heads(), key);
  };
  const std::optional<Matrix> mask = p.mask ? std::optional(rows_of(*p.mask)) : std::nullopt;
  const KeyRange seen = p.keys_seen(sequence, query, query);
  std::vector<double> row(sequence.num_keys);
  for (int64_t key = seen.begin; key < seen.end; ++key)
    row[key] = dot(rows_of(p.q), query, token_of(p.k, key), 0);
  const double lse = to_probabilities(row, query, sequence.num_queries, mask, p.options);
  if (p.lse) rows_of(*p.lse).store(query, 0, lse);

  std::vector<double> result(p.v.shape[3]);
  for (int64_t key = 0; key < sequence.num_keys; ++key) {
    if (!is_kept(seen, mask, query, key)) continue;
    const Matrix value = token_of(p.v, key);
    for (int64_t i = 0; i < value.cols; ++i) result[i] += row[key] * value.load(0, i);
  }
  store_row(result, rows_of(p.out), query);
}

}  // namespace

void softmax(const SoftmaxProblem& problem) {
  for (int64_t index = 0; index < num_matrices(problem.x); ++index) {
    const Matrix x = matrix_at(problem.x, index);
    std::vector<double> row(x.cols);
    for (int64_t query = 0; query < x.rows; ++query) {
      for (int64_t col = 0; col < x.cols; ++col) row[col] = x.load(query, col);
      to_probabilities(row, query, x.rows, matrix_at(problem.mask, index), problem.options);
      store_row(row, matrix_at(problem.y, index), query);
    }
  }
}

void attention_probs(const AttentionProblem& problem) {
  const int64_t head_work = problem.q.shape[2] * problem.k.shape[2];
  parallel_for(num_matrices(problem.q), head_work, [&](int64_t begin, int64_t end) {
    for (int64_t head = begin; head < end; ++head) attend_one_head(problem, head);
  });
}

void attention(const AttendProblem& problem) {
  for (int64_t index = 0; index < problem.num_sequences(); ++index) {
    const Sequence sequence = problem.sequence(index);
    const int64_t count = sequence.num_queries;
    parallel_for(problem.q.shape[1] * count, sequence.num_keys, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        attend_one_query(problem, sequence, i / count, i % count);
    });
  }
}

}  // namespace onchip::reference
