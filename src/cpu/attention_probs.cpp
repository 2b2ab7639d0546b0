// A block of queries meets every key that it can see, and its scores become probabilities while
// they are still in cache. A head's blocks are dealt out to parts, whose number depends on the
// shape alone, so the threads change no bit of the key scores.
#include "cpu/attention_probs.h"

#include <cmath>

#include "core/parallel.h"
#include "cpu/float_rows.h"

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

// One thread's buffers.
class Worker {
 public:
  explicit Worker(const AttentionProblem& problem)
      : p_(problem),
        dim_(problem.q.shape[3]),
        num_keys_(problem.k.shape[2]),
        token_(dim_),
        queries_(kBlockTiles, dim_ * kTileQueries),
        keys_(ceil_div(num_keys_, kPanelKeys), dim_ * kPanelKeys),
        scores_(kBlockQueries, num_keys_) {}

  // `folded` is empty unless the problem reduces.
  void run_block(int64_t head, int64_t first, std::span<float> folded) {
    const Matrix q = matrix_at(p_.q, head);
    const int64_t count = std::min(kBlockQueries, q.rows - first);
    const auto visible = [&](int64_t i) {
      return visible_keys(p_.options, first + i, q.rows, num_keys_);
    };
    load_keys(p_.key_head(head));
    interleave(q, first, count, kTileQueries, queries_);
    multiply(count, {visible(0).begin, visible(count - 1).end});

    const Matrix out = matrix_at(p_.out, head);
    const std::optional<Matrix> mask = matrix_at(p_.mask, head);
    for (int64_t i = 0; i < count; ++i) {
      const std::byte* next = address_to_prefetch(out, first + i, scores_);
      const float factor = kernels_.to_weights(
          {scores_[i], visible(i), first + i, mask, p_.options, {next, next, size_of(out.dtype)}});
      if (folded.empty()) {
        kernels_.store_row(scores_[i], factor, out, first + i, 0);
      } else {
        for (float& weight : scores_[i]) weight *= factor;
        fold<float>(p_.reduce, scores_[i], folded.data());
      }
    }
  }

 private:
  // Each row of `to` takes `width` tokens, as [dim][token].
  void interleave(const Matrix& from, int64_t first, int64_t count, int64_t width,
                  const FloatRows& to) {
    for (int64_t token = 0; token < count; ++token) {
      kernels_.load_row(from, first + token, 0, token_);
      float* column = to[token / width].data() + token % width;
      for (int64_t i = 0; i < dim_; ++i) column[i * width] = token_[i];
    }
  }

  void load_keys(int64_t key_head) {
    if (key_head == loaded_head_) return;
    interleave(matrix_at(p_.k, key_head), 0, num_keys_, kPanelKeys, keys_);
    loaded_head_ = key_head;
  }

  void multiply(int64_t num_queries, KeyRange keys) const {
    for (int64_t panel = keys.begin / kPanelKeys; panel * kPanelKeys < keys.end; ++panel) {
      for (int64_t tile = 0; tile * kTileQueries < num_queries; ++tile) {
        kernels_.dot(queries_[tile].data(), keys_[panel].data(), dim_,
                     &scores_[tile * kTileQueries][panel * kPanelKeys], scores_.pitch());
      }
    }
  }

  const Kernels& kernels_ = *kernels();
  const AttentionProblem& p_;
  int64_t dim_;
  int64_t num_keys_;
  int64_t loaded_head_ = -1;
  std::vector<float> token_;
  FloatRows queries_;
  FloatRows keys_;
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
  parallel_for(num_heads * num_parts, part_work, [&](int64_t begin, int64_t end) {
    Worker worker(problem);
    std::vector<float> block(row_size);
    for (int64_t task = begin; task < end; ++task) {
      for (int64_t first = task % num_parts * kBlockQueries; first < num_queries;
           first += num_parts * kBlockQueries) {
        std::ranges::fill(block, 0.0F);
        worker.run_block(task / num_parts, first, block);
        fold<float>(problem.reduce, block, parts.data() + task * row_size);
      }
    }
  });
  if (problem.reduce != Reduce::kNone) store_key_scores(problem, num_parts, parts);
}

}  // namespace onchip::cpu
