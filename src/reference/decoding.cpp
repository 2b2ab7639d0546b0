#include "reference/decoding.h"

#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "reference/reference.h"
#include "reference/scores.h"

namespace onchip::reference {
namespace {

using Row = std::vector<double>;

Matrix matrix_of(Row& values, int64_t rows, int64_t cols) {
  return {values.data(), DType::kFloat64, rows, cols, cols, 1};
}

// Normed, if there are weights.
Row load_row(const Matrix& from, int64_t row, const std::optional<Matrix>& norm = {},
             double eps = 0) {
  Row values(from.cols);
  for (int64_t i = 0; i < from.cols; ++i) values[i] = from.load(row, i);
  if (!norm) return values;
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  const double rms = std::sqrt(squares / static_cast<double>(from.cols) + eps);
  for (int64_t i = 0; i < from.cols; ++i) values[i] *= norm->load(0, i) / rms;
  return values;
}

double activate(Activation activation, double x) {
  if (activation == Activation::kSwiGlu) return x / (1 + std::exp(-x));
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

Row rotated(Row head, const AttendFusions& fusions, int64_t position) {
  if (!fusions.inv_freq) return head;
  const Matrix inv_freq = row_of(*fusions.inv_freq);
  for (int64_t i = 0; i < inv_freq.cols; ++i) {
    const double angle = static_cast<double>(position) * inv_freq.load(0, i);
    const double a = fusions.rope_factor * head[i];
    const double b = fusions.rope_factor * head[i + inv_freq.cols];
    head[i] = a * std::cos(angle) - b * std::sin(angle);
    head[i + inv_freq.cols] = b * std::cos(angle) + a * std::sin(angle);
  }
  return head;
}

void prepare_token(const AttendProblem& p, const Sequence& sequence, int64_t query,
                   const Tensor& new_q) {
  const AttendFusions& f = p.fusions;
  const int64_t position = sequence.position_of(query);
  const auto rows_of = [&](const Tensor& tensor, int64_t head) {
    return AttendProblem::query_rows(tensor, sequence, head);
  };
  for (int64_t head = 0; head < p.q.shape[1]; ++head) {
    const Row q = load_row(rows_of(p.q, head), query, row_of(f.q_norm), f.norm_eps);
    store_row(rotated(q, f, position), rows_of(new_q, head), query);
  }
  for (int64_t head = 0; f.k && position >= 0 && head < p.k.shape[1]; ++head) {
    const Row k = load_row(rows_of(*f.k, head), query, row_of(f.k_norm), f.norm_eps);
    store_row(rotated(k, f, position), p.key_rows(p.k, sequence, head, position), 0);
    store_row(load_row(rows_of(*f.v, head), query), p.key_rows(p.v, sequence, head, position), 0);
  }
}

int32_t choose(const Row& logits, const Sampling& sampling, double fraction) {
  if (std::ranges::any_of(logits, [](double x) { return std::isnan(x); })) return kNoToken;
  const auto peak = std::ranges::max_element(logits);
  if (!std::isfinite(*peak)) return kNoToken;
  if (sampling.temperature == 0) return static_cast<int32_t>(peak - logits.begin());

  Row sorted = logits;
  std::ranges::sort(sorted, std::greater());
  const bool cuts = sampling.top_k > 0 && sampling.top_k < std::ssize(sorted);
  double least = cuts ? sorted[sampling.top_k - 1] : sorted.back();
  // The first place at which the kept weights reach `share` of their sum.
  const auto reach = [&](const Row& values, double share) {
    Row sums;
    for (const double x : values) {
      const double weight = x < least ? 0 : std::exp((x - *peak) / sampling.temperature);
      sums.push_back(weight + (sums.empty() ? 0 : sums.back()));
    }
    return std::ranges::lower_bound(sums, share * sums.back()) - sums.begin();
  };
  if (sampling.top_p < 1) least = sorted[reach(sorted, sampling.top_p)];
  return static_cast<int32_t>(reach(logits, fraction));
}

}  // namespace

void fused_linear(const Matrix& x, const PlainWeight& w, const std::optional<Matrix>& bias,
                  const LinearFusions<Matrix>& fusions, const Matrix& y) {
  if (!fusions.any()) return linear(x, w, bias, y);
  Row inputs(x.rows * x.cols);
  const Matrix normed = matrix_of(inputs, x.rows, x.cols);
  for (int64_t row = 0; row < x.rows; ++row)
    store_row(load_row(x, row, fusions.norm, fusions.norm_eps), normed, row);

  Row outputs(x.rows * w.spec().n);
  const Matrix product = matrix_of(outputs, x.rows, w.spec().n);
  linear(normed, w, bias, product);
  for (int64_t row = 0; row < y.rows; ++row) {
    for (int64_t i = 0; i < y.cols; ++i) {
      const double value = fusions.gated()
                               ? activate(fusions.activation, product.load(row, 2 * i)) *
                                     product.load(row, 2 * i + 1)
                               : product.load(row, i);
      y.store(row, i, value + (fusions.residual ? fusions.residual->load(row, i) : 0));
    }
  }
}

void fused_attention(const AttendProblem& problem) {
  if (!problem.fusions.any()) return attention(problem);
  const Shape& shape = problem.q.shape;
  std::vector<float> memory(shape[0] * shape[1] * shape[2] * shape[3]);
  AttendProblem plain = problem;
  plain.q = host_tensor(memory.data(), problem.q.dtype, shape);
  for (int64_t index = 0; index < shape[0]; ++index) {
    for (int64_t query = 0; query < shape[2]; ++query)
      prepare_token(problem, problem.sequence(index), query, plain.q);
  }
  attention(plain);
}

void output_head(const HeadProblem& problem) {
  const Matrix w = matrix_at(problem.w, 0);
  const Matrix logits = matrix_at(problem.logits, 0);
  for (int64_t row = 0; row < logits.rows; ++row) {
    const Row x = load_row(matrix_at(problem.x, 0), row, row_of(problem.norm), problem.norm_eps);
    for (int64_t token = 0; token < w.rows; ++token)
      logits.store(row, token,
                   std::inner_product(x.begin(), x.end(), load_row(w, token).begin(), 0.0));
  }
}

void sample(const SampleProblem& problem) {
  const Matrix logits = matrix_at(problem.logits, 0);
  for (int64_t row = 0; row < logits.rows; ++row) {
    int32_at(problem.tokens, row) =
        choose(load_row(logits, row), problem.sampling, problem.fraction(row));
  }
}

}  // namespace onchip::reference
