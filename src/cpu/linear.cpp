// Threads share the panels of w and, where those are few, parts of k. The parts depend on the
// weight alone and are added in order, so no bit depends on the threads or on other rows of x.
//
// x is rounded finely enough for a result of the usual size. A row whose result comes out much
// smaller, as when its large inputs meet weights of zero, is done again without rounding.
#include "cpu/linear.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/parallel.h"
#include "cpu/kernels.h"
#include "cpu/rms_norm.h"

namespace onchip::cpu {
namespace {

constexpr int64_t kTasksToFillThreads = 32;
constexpr int64_t kMinRunsPerPart = 8;
constexpr int64_t kMaxParts = 64;

// Leaves room for the usual gap between a group's energy and its weights' real one.
constexpr double kInputShareOfBudget = 0.45;

std::vector<Run> runs_of(const Layout& w) {
  const std::span<const int32_t> group_starts = w.group_starts();
  std::vector<Run> runs;
  int32_t slot = 0;
  for (int32_t group = 0; group + 1 < std::ssize(group_starts); ++group) {
    const int32_t end = group_starts[group + 1];
    for (int32_t begin = group_starts[group]; begin < end; begin = runs.back().end) {
      const int32_t word = begin / kNibblesPerWord;
      const int32_t num_words = std::min(ceil_div(end, kNibblesPerWord) - word, kMaxRunWords);
      runs.push_back({.group = group,
                      .begin = begin,
                      .end = std::min(end, (word + num_words) * kNibblesPerWord),
                      .first_word = word,
                      .first_slot = slot,
                      .end_slot = slot + num_words * kNibblesPerWord,
                      .weight_norm = std::sqrt(w.energies()[group])});
      slot = runs.back().end_slot;
    }
  }
  return runs;
}

int64_t choose_parts(int64_t num_panels, int64_t num_runs, int split_k) {
  const int64_t wanted =
      split_k > 0 ? split_k
                  : std::min(kTasksToFillThreads / num_panels, num_runs / kMinRunsPerPart);
  return std::max<int64_t>(std::min({wanted, num_runs, kMaxParts}), 1);
}

// What every pass of a call shares.
struct Product {
  const Kernels& kernels;
  const LinearProblem& problem;
  Layout w;
  std::vector<Run> runs;
  int64_t num_parts;
  std::vector<float> bias;

  explicit Product(const LinearProblem& call)
      : kernels(*cpu::kernels()),
        problem(call),
        w(call.w.spec, call.w.data),
        runs(runs_of(w)),
        num_parts(choose_parts(w.num_panels(), std::ssize(runs), call.options.split_k)),
        bias(w.num_panels() * kPanelRows) {
    if (call.bias) kernels.load_rows(*call.bias, {bias.data(), 0});
  }
};

// Up to kTokensPerPass rows of x, whose terms stay in cache while w goes by.
class Pass {
 public:
  Pass(const Product& product, std::span<const int64_t> rows, double input_tolerance)
      : p_(product), rows_(rows), tokens_(rows.size()), squares_(p_.w.num_panels() * rows.size()) {
    convert_tokens(static_cast<float>(input_tolerance));
    list_terms();
  }

  void run() {
    const int64_t num_panels = p_.w.num_panels();
    const int64_t part_size = std::ssize(terms_) * kPanelRows;
    const int64_t panel_work = (std::ssize(terms_) + 1) * p_.w.spec().k;
    if (p_.num_parts == 1 || num_panels >= kTasksToFillThreads) {
      parallel_for(num_panels, panel_work, [&](int64_t begin, int64_t end) {
        std::vector<float> sums(p_.num_parts * part_size);
        for (int64_t panel = begin; panel < end; ++panel) {
          for (int64_t part = 0; part < p_.num_parts; ++part)
            multiply(panel, part, sums.data() + part * part_size);
          add_and_store(panel, sums.data());
        }
      });
      return;
    }
    std::vector<float> sums(num_panels * p_.num_parts * part_size);
    parallel_for(
        num_panels * p_.num_parts, panel_work / p_.num_parts, [&](int64_t begin, int64_t end) {
          for (int64_t task = begin; task < end; ++task) {
            multiply(task / p_.num_parts, task % p_.num_parts, sums.data() + task * part_size);
          }
        });
    for (int64_t panel = 0; panel < num_panels; ++panel) {
      add_and_store(panel, sums.data() + panel * p_.num_parts * part_size);
    }
  }

  [[nodiscard]] std::vector<int64_t> rows_over(double budget) const {
    std::vector<int64_t> rows;
    for (size_t token = 0; token < tokens_.size(); ++token) {
      double squared_norm = 0;
      for (size_t i = token; i < squares_.size(); i += tokens_.size()) squared_norm += squares_[i];
      if (tokens_[token].squared_error > budget * budget * squared_norm)
        rows.push_back(rows_[token]);
    }
    return rows;
  }

 private:
  void convert_tokens(float tolerance) {
    const Matrix& x = p_.problem.x;
    parallel_for(std::ssize(tokens_), 2 * x.cols, [&](int64_t begin, int64_t end) {
      std::vector<float> inputs(x.cols);
      for (int64_t token = begin; token < end; ++token) {
        p_.kernels.load_rows(Window{rows_[token], 0, 1, x.cols}.of(x), {inputs.data(), 0});
        tokens_[token] = p_.kernels.to_fixed_point(inputs, p_.w.order(), p_.runs, tolerance);
      }
    });
  }

  // Later terms are mostly empty, so they share tiles only with each other.
  void list_terms() {
    for (size_t depth = 0, before = 1; before != terms_.size(); ++depth) {
      before = terms_.size();
      for (size_t token = 0; token < tokens_.size(); ++token) {
        if (depth >= tokens_[token].terms.size()) continue;
        terms_.push_back(&tokens_[token].terms[depth]);
        token_of_term_.push_back(static_cast<int>(token));
      }
      if (depth == 0) num_first_terms_ = terms_.size();
    }
  }

  void multiply(int64_t panel, int64_t part, float* sums) const {
    const int64_t first_run = std::ssize(p_.runs) * part / p_.num_parts;
    const int64_t end_run = std::ssize(p_.runs) * (part + 1) / p_.num_parts;
    const auto runs = std::span(p_.runs).subspan(first_run, end_run - first_run);
    for (size_t first = 0, count = 0; first < terms_.size(); first += count) {
      const size_t end = first < num_first_terms_ ? num_first_terms_ : terms_.size();
      count = std::min<size_t>(kTileTerms, end - first);
      p_.kernels.multiply({p_.w, panel, runs, first_run, std::span(terms_).subspan(first, count),
                           sums + first * kPanelRows});
    }
  }

  // `sums` is [part][term][row].
  void add_and_store(int64_t panel, const float* sums) {
    std::array<std::array<float, kPanelRows>, kTokensPerPass> totals;
    std::fill_n(totals.begin(), tokens_.size(), std::array<float, kPanelRows>{});
    for (size_t term = 0; term < terms_.size(); ++term) {
      // The parts come first: an infinite gain would make NaN of one that is 0.
      std::array<float, kPanelRows> whole{};
      for (int64_t part = 0; part < p_.num_parts; ++part) {
        const float* from = sums + (part * terms_.size() + term) * kPanelRows;
        for (float& sum : whole) sum += *from++;
      }
      const float gain = terms_[term]->gain;
      auto& total = totals[token_of_term_[term]];
      for (int row = 0; row < kPanelRows; ++row) total[row] += gain * whole[row];
    }
    const int64_t first_row = panel * kPanelRows;
    const int64_t num_rows = std::min<int64_t>(kPanelRows, p_.w.spec().n - first_row);
    for (int64_t token = 0; token < std::ssize(tokens_); ++token) {
      for (int row = 0; row < kPanelRows; ++row) totals[token][row] += p_.bias[first_row + row];
      squares_[panel * tokens_.size() + token] =
          sum_of_squares(std::span(totals[token]).first(num_rows));
      p_.kernels.store_rows({totals[token].data(), 0}, nullptr,
                            Window{rows_[token], first_row, 1, num_rows}.of(p_.problem.y), false);
    }
  }

  const Product& p_;
  std::span<const int64_t> rows_;
  std::vector<Token> tokens_;
  std::vector<double> squares_;  // of y, as [panel][token]
  std::vector<const Term*> terms_;
  std::vector<int> token_of_term_;
  size_t num_first_terms_ = 0;
};

}  // namespace

void linear(const LinearProblem& problem, double budget) {
  const Product product(problem);
  for (int64_t first = 0; first < problem.x.rows; first += kTokensPerPass) {
    std::vector<int64_t> rows(std::min(kTokensPerPass, problem.x.rows - first));
    std::iota(rows.begin(), rows.end(), first);
    Pass rounded(product, rows, kInputShareOfBudget * budget);
    rounded.run();
    const std::vector<int64_t> inexact = rounded.rows_over(budget);
    if (!inexact.empty()) Pass(product, inexact, 0).run();
  }
}

}  // namespace onchip::cpu
