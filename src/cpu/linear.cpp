// Threads share the panels of w and, where those are few, parts of k. The parts depend on the
// weight alone and are added in order, so no bit depends on the threads or on other rows of x.
#include "cpu/linear.h"

#include <algorithm>
#include <array>

#include "core/parallel.h"
#include "cpu/kernels.h"

namespace onchip::cpu {
namespace {

constexpr int64_t kTokensPerPass = 64;
constexpr int64_t kTasksToFillThreads = 32;
constexpr int64_t kMinRunsPerPart = 8;
constexpr int64_t kMaxParts = 64;

// An error of this size in every input takes about half of what the result's dtype allows.
float input_tolerance(DType result) {
  if (result == DType::kFloat32) return 1e-5F;
  return result == DType::kFloat16 ? 5e-4F : 4e-3F;
}

std::vector<Run> runs_of(std::span<const int32_t> group_starts) {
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
                      .end_slot = slot + num_words * kNibblesPerWord});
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
        runs(runs_of(w.group_starts())),
        num_parts(choose_parts(w.num_panels(), std::ssize(runs), call.options.split_k)),
        bias(w.num_panels() * kPanelRows) {
    if (call.bias) kernels.load_row(*call.bias, 0, 0, std::span(bias).first(w.spec().n));
  }
};

// Up to kTokensPerPass rows of x, whose terms stay in cache while w goes by.
class Pass {
 public:
  Pass(const Product& product, int64_t first_token)
      : p_(product),
        first_token_(first_token),
        tokens_(std::min(kTokensPerPass, product.problem.x.rows - first_token)) {
    convert_tokens();
    list_terms();
  }

  void run() const {
    const int64_t num_panels = p_.w.num_panels();
    const int64_t part_size = std::ssize(terms_) * kPanelRows;
    const int64_t part_work = (std::ssize(terms_) + 1) * p_.w.spec().k / p_.num_parts;
    if (p_.num_parts == 1) {
      parallel_for(num_panels, part_work, [&](int64_t begin, int64_t end) {
        std::vector<float> sums(part_size);
        for (int64_t panel = begin; panel < end; ++panel) {
          multiply(panel, 0, sums.data());
          add_and_store(panel, sums.data());
        }
      });
      return;
    }
    std::vector<float> sums(num_panels * p_.num_parts * part_size);
    parallel_for(num_panels * p_.num_parts, part_work, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        multiply(task / p_.num_parts, task % p_.num_parts, sums.data() + task * part_size);
      }
    });
    for (int64_t panel = 0; panel < num_panels; ++panel) {
      add_and_store(panel, sums.data() + panel * p_.num_parts * part_size);
    }
  }

 private:
  void convert_tokens() {
    const Matrix& x = p_.problem.x;
    const float tolerance = input_tolerance(p_.problem.y.dtype);
    parallel_for(std::ssize(tokens_), 2 * x.cols, [&](int64_t begin, int64_t end) {
      std::vector<float> inputs(x.cols);
      for (int64_t token = begin; token < end; ++token) {
        p_.kernels.load_row(x, first_token_ + token, 0, inputs);
        tokens_[token] = p_.kernels.to_fixed_point(inputs, p_.w.order(), p_.runs, tolerance);
      }
    });
  }

  // Later terms are mostly empty, so they share tiles with each other.
  void list_terms() {
    for (size_t depth = 0, before = 1; before != terms_.size(); ++depth) {
      before = terms_.size();
      for (size_t token = 0; token < tokens_.size(); ++token) {
        if (depth >= tokens_[token].size()) continue;
        terms_.push_back(&tokens_[token][depth]);
        token_of_term_.push_back(static_cast<int>(token));
      }
    }
  }

  void multiply(int64_t panel, int64_t part, float* sums) const {
    const int64_t first_run = std::ssize(p_.runs) * part / p_.num_parts;
    const int64_t end_run = std::ssize(p_.runs) * (part + 1) / p_.num_parts;
    const auto runs = std::span(p_.runs).subspan(first_run, end_run - first_run);
    for (size_t first = 0; first < terms_.size(); first += kTileTerms) {
      const size_t count = std::min<size_t>(kTileTerms, terms_.size() - first);
      p_.kernels.multiply({p_.w, panel, runs, first_run, std::span(terms_).subspan(first, count),
                           sums + first * kPanelRows});
    }
  }

  // `sums` is [part][term][row].
  void add_and_store(int64_t panel, const float* sums) const {
    std::array<std::array<float, kPanelRows>, kTokensPerPass> totals;
    std::fill_n(totals.begin(), tokens_.size(), std::array<float, kPanelRows>{});
    for (int64_t part = 0; part < p_.num_parts; ++part) {
      for (size_t term = 0; term < terms_.size(); ++term) {
        const float gain = terms_[term]->gain;
        for (float& total : totals[token_of_term_[term]]) total += gain * *sums++;
      }
    }
    const int64_t first_row = panel * kPanelRows;
    const int64_t num_rows = std::min<int64_t>(kPanelRows, p_.w.spec().n - first_row);
    for (int64_t token = 0; token < std::ssize(tokens_); ++token) {
      for (int row = 0; row < kPanelRows; ++row) totals[token][row] += p_.bias[first_row + row];
      p_.kernels.store_row(std::span(totals[token]).first(num_rows), p_.problem.y,
                           first_token_ + token, first_row);
    }
  }

  const Product& p_;
  int64_t first_token_;
  std::vector<Token> tokens_;
  std::vector<const Term*> terms_;
  std::vector<int> token_of_term_;
};

}  // namespace

void linear(const LinearProblem& problem) {
  const Product product(problem);
  for (int64_t first = 0; first < problem.x.rows; first += kTokensPerPass)
    Pass(product, first).run();
}

}  // namespace onchip::cpu
