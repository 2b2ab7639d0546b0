// A block of queries meets every key that it can see, and its scores become probabilities while
// they are still in cache. A head's blocks are dealt out to parts, whose number depends on the
// shape alone, so the threads change no bit of the key scores.
#include "cpu/attention_probs.h"

#include <array>
#include <cmath>
#include <utility>

#include "core/parallel.h"
#include "cpu/float_rows.h"
#include "cpu/row_products.h"
#include "cpu/token_panels.h"

namespace onchip::cpu {
namespace {

constexpr int64_t kBlockTiles = 2;
constexpr int64_t kBlockQueries = kBlockTiles * kTileQueries;
constexpr int64_t kTasksToFillThreads = 64;

template <class From, class To>
void fold(Reduce reduce, std::span<const From> values, To* into) {
  if (reduce == Reduce::kSum) {
    for (const To value : values) *into++ += value;
  } else {
    for (const To value : values) {
      *into = std::isnan(value) ? value : std::max(*into, value);
      ++into;
    }
  }
}

// Both scorers give the products of some queries with a range of a key head's keys.
class PanelScorer {
 public:
  explicit PanelScorer(const AttentionProblem& problem)
      : p_(problem),
        queries_(kBlockQueries, p_.q.shape[3], kTileQueries, uses_pairs()),
        keys_(p_.k.shape[2], p_.q.shape[3], kPanelKeys, uses_pairs()) {}

  void multiply(const Matrix& queries, int64_t key_head, KeyRange range, Lines scores) {
    if (std::exchange(loaded_head_, key_head) != key_head) keys_.load(matrix_at(p_.k, key_head));
    queries_.load(queries);
    multiply_panels(queries_, queries.rows, keys_, range, scores);
  }

 private:
  // A few queries would not repay the packing.
  [[nodiscard]] bool uses_pairs() const {
    return can_use_pairs(p_.q.dtype, p_.options) && p_.q.shape[2] > kTileQueries;
  }

  const AttentionProblem& p_;
  int64_t loaded_head_ = -1;
  TokenPanels queries_;
  TokenPanels keys_;
};

// For queries or keys that would leave a tile mostly empty.
class RowScorer {
 public:
  explicit RowScorer(const AttentionProblem& problem)
      : k_(problem.k), products_(matrix_at(k_, 0)), queries_(kBlockQueries, products_.dim()) {}

  void multiply(const Matrix& queries, int64_t key_head, KeyRange range, Lines scores) const {
    Matrix keys = matrix_at(k_, key_head);
    keys.rows = range.end;
    queries_.load_padded(queries, 0);
    for (int64_t key = range.begin - range.begin % RowProducts::kRows; key < range.end;) {
      key += products_.multiply(queries_.from(0), queries.rows, keys, key, scores.shifted(key));
    }
  }

 private:
  const Tensor& k_;
  RowProducts products_;
  FloatRows queries_;
};

// One thread's buffers.
template <class Scorer>
class Worker {
 public:
  explicit Worker(const AttentionProblem& problem)
      : p_(problem),
        num_keys_(problem.k.shape[2]),
        scorer_(problem),
        scores_(std::min(round_up(problem.q.shape[2], kTileQueries), kBlockQueries), num_keys_) {}

  // `folded` is empty unless the problem reduces.
  void run_block(int64_t head, int64_t first, std::span<float> folded) {
    const Matrix q = matrix_at(p_.q, head);
    const int64_t count = std::min(kBlockQueries, q.rows - first);
    const auto visible = [&](int64_t i) {
      return visible_keys(p_.options, first + i, q.rows, num_keys_);
    };
    scorer_.multiply(Window{first, 0, count, q.cols}.of(q), p_.key_head(head),
                     {visible(0).begin, visible(count - 1).end}, scores_.from(0));

    const int64_t step = rows_per_block(num_keys_);
    const Matrix out = matrix_at(p_.out, head);
    const std::optional<Matrix> mask = matrix_at(p_.mask, head);
    for (int64_t i = 0; i < count; i += step) {
      const Window window{first + i, 0, std::min(step, count - i), num_keys_};
      const Lines scores = scores_.from(i);
      const ScoreBlock block{nullptr,
                             scores,
                             window,
                             q.rows,
                             num_keys_,
                             mask,
                             p_.options,
                             nothing_upcoming(scores),
                             folded.empty()
                                 ? upcoming(window.of(out), step * out.row_stride, scores)
                                 : nothing_upcoming(scores)};
      finish(block, out, folded);
    }
  }

 private:
  void finish(const ScoreBlock& block, const Matrix& out, std::span<float> folded) const {
    std::array<float, kBlockQueries> factors;
    kernels_.weigh_rows(block, factors.data(), nullptr);
    if (folded.empty())
      return kernels_.store_rows(block.scores, factors.data(), block.window.of(out), false);
    for (int64_t i = 0; i < block.window.rows; ++i) {
      const std::span<float> weights(block.scores[i], num_keys_);
      for (float& weight : weights) weight *= factors[i];
      fold<float>(p_.reduce, weights, folded.data());
    }
  }

  const Kernels& kernels_ = *kernels();
  const AttentionProblem& p_;
  int64_t num_keys_;
  Scorer scorer_;
  FloatRows scores_;
};

void store_key_scores(const AttentionProblem& problem, int64_t num_parts, std::span<double> parts) {
  for (int64_t head = 0; head < num_matrices(problem.out); ++head) {
    const Matrix out = matrix_at(problem.out, head);
    double* first = &parts[head * num_parts * out.cols];
    for (int64_t part = 1; part < num_parts; ++part) {
      fold<double>(problem.reduce, std::span(first + part * out.cols, out.cols), first);
    }
    for (int64_t key = 0; key < out.cols; ++key) out.store(0, key, first[key]);
  }
}

}  // namespace

void attention_probs(const AttentionProblem& problem) {
  const int64_t num_heads = num_matrices(problem.q);
  const int64_t num_queries = problem.q.shape[2];
  const int64_t num_keys = problem.k.shape[2];
  const int64_t num_parts = std::max<int64_t>(
      std::min(ceil_div(kTasksToFillThreads, num_heads), ceil_div(num_queries, kBlockQueries)), 1);
  const int64_t row_size = problem.reduce == Reduce::kNone ? 0 : num_keys;
  // Blocks are folded in fp32 and their results in fp64, so rounding does not grow with the length.
  std::vector<double> parts(num_heads * num_parts * row_size);

  const int64_t part_work =
      (num_queries / num_parts + kTileQueries) * num_keys * (problem.q.shape[3] / 16 + 1);
  const auto run_tasks = [&](auto worker, int64_t begin, int64_t end) {
    std::vector<float> block(row_size);
    for (int64_t task = begin; task < end; ++task) {
      for (int64_t first = task % num_parts * kBlockQueries; first < num_queries;
           first += num_parts * kBlockQueries) {
        std::ranges::fill(block, 0.0F);
        worker.run_block(task / num_parts, first, block);
        fold<float>(problem.reduce, block, parts.data() + task * row_size);
      }
    }
  };
  const bool in_place =
      num_queries <= tuning::kMostProbsQueriesInPlace || num_keys <= tuning::kMostProbsKeysInPlace;
  parallel_for(num_heads * num_parts, part_work, [&](int64_t begin, int64_t end) {
    in_place ? run_tasks(Worker<RowScorer>(problem), begin, end)
             : run_tasks(Worker<PanelScorer>(problem), begin, end);
  });
  if (problem.reduce != Reduce::kNone) store_key_scores(problem, num_parts, parts);
}

}  // namespace onchip::cpu
