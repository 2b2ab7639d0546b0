#include "reference/scores.h"

#include <cmath>
#include <vector>

#include "core/parallel.h"

namespace onchip::reference {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

void to_probabilities(std::vector<double>& row, int64_t query, int64_t num_queries,
                      const std::optional<Matrix>& mask, const ScoreOptions& options) {
  const KeyRange visible = visible_keys(options, query, num_queries, std::ssize(row));
  double peak = kHidden;
  for (int64_t key = 0; key < std::ssize(row); ++key) {
    double score = options.scale * row[key];
    if (options.softcap != 0) score = options.softcap * std::tanh(score / options.softcap);
    const double added = mask ? load_mask(*mask, query, key) : 0;
    const bool kept = key >= visible.begin && key < visible.end && added != kHidden;
    row[key] = kept ? score + added : kHidden;
    peak = std::max(peak, row[key]);
  }
  double sum = 0;
  for (double& score : row) {
    score = score == kHidden ? 0 : std::exp(score - peak);
    sum += score;
  }
  for (double& score : row) score /= sum == 0 ? 1 : sum;
}

void store_row(const std::vector<double>& values, const Matrix& matrix, int64_t row) {
  for (int64_t col = 0; col < matrix.cols; ++col) matrix.store(row, col, values[col]);
}

void attend_one_head(const AttentionProblem& p, int64_t head) {
  const Matrix q = matrix_at(p.q, head);
  const Matrix k = matrix_at(p.k, p.key_head(head));
  const Matrix out = matrix_at(p.out, head);
  std::vector<double> row(k.rows);
  std::vector<double> folded(k.rows);
  for (int64_t query = 0; query < q.rows; ++query) {
    for (int64_t key = 0; key < k.rows; ++key) {
      row[key] = 0;
      for (int64_t i = 0; i < q.cols; ++i) row[key] += q.load(query, i) * k.load(key, i);
    }
    to_probabilities(row, query, q.rows, matrix_at(p.mask, head), p.options);
    if (p.reduce == Reduce::kNone) store_row(row, out, query);
    for (int64_t key = 0; key < k.rows; ++key) {
      const bool adds = p.reduce == Reduce::kSum || std::isnan(row[key]);
      folded[key] = adds ? folded[key] + row[key] : std::max(folded[key], row[key]);
    }
  }
  if (p.reduce != Reduce::kNone) store_row(folded, out, 0);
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

}  // namespace onchip::reference
