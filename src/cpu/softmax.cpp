// A block of rows is read once, worked on in cache and written once. Wide rows are cut into
// segments, each weighed against its own maximum, and written when the whole row's sum is known.
// The cuts depend on x alone, so the threads change no bit.
#include "cpu/softmax.h"

#include <hwy/cache_control.h>
#include <omp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <utility>
#include <vector>

#include "core/parallel.h"
#include "cpu/float_rows.h"

namespace onchip::cpu {
namespace {

// Joins leading dimensions to the rows for as long as every tensor's strides allow it.
void merge_rows(const std::vector<Tensor*>& tensors) {
  const Shape& shape = tensors[0]->shape;
  const int rows = shape.rank - 2;
  for (int dim = rows - 1; dim >= 0; --dim) {
    if (shape[dim] == 1) continue;
    const auto follows = [&](const Tensor* each) {
      return shape[rows] == 1 || each->strides[dim] == shape[rows] * each->strides[rows];
    };
    if (!std::ranges::all_of(tensors, follows)) return;
    for (Tensor* each : tensors) {
      if (each->shape[rows] == 1) each->strides[rows] = each->strides[dim];
      each->shape.sizes[rows] *= std::exchange(each->shape.sizes[dim], 1);
    }
  }
}

SoftmaxProblem with_merged_rows(SoftmaxProblem problem) {
  std::vector<Tensor*> tensors = {&problem.x, &problem.y};
  if (problem.mask) tensors.push_back(&*problem.mask);
  if (problem.options.causal == Causal::kNone) merge_rows(tensors);
  return problem;
}

bool is_resident(std::byte* address) {
  unsigned char status = 0;
  std::byte* page = address - reinterpret_cast<uintptr_t>(address) % sysconf(_SC_PAGESIZE);
  return mincore(page, 1, &status) == 0 && (status & 1) != 0;
}

// Fresh pages are in cache when Linux has zeroed them, where streaming would only cost time.
bool is_streamed(const Tensor& output) {
  const int64_t count = num_matrices(output);
  const Matrix middle = matrix_at(output, count / 2);
  return count * middle.rows * middle.cols * size_of(output.dtype) >= tuning::kStreamedBytes &&
         is_resident(middle.address(middle.rows / 2, middle.cols / 2));
}

bool interleaves_rows(const Matrix& matrix) {
  return matrix.row_stride == 1 && matrix.col_stride != 1 && matrix.rows >= kMaxLanes;
}

// What decides the order of the sums, so the layouts of y and the mask have no say in it.
Matrix merged_alone(Tensor x) {
  merge_rows({&x});
  return matrix_at(x, 0);
}

// Whether a lane should be a row of x, rather than a column.
bool goes_by_columns(const SoftmaxProblem& problem) {
  const ScoreOptions& options = problem.options;
  if (problem.mask || options.causal != Causal::kNone || options.softcap != 0 ||
      static_cast<float>(options.scale) <= 0) {
    return false;
  }
  const Matrix x = merged_alone(problem.x);
  return interleaves_rows(x) || (x.cols < kMaxLanes && x.rows > x.cols);
}

// A strip is a few whole rows, and a block one segment of a strip.
struct Plan {
  SoftmaxProblem problem;
  bool by_columns;
  bool streamed;
  int64_t rows;  // of a block
  int64_t cols;
  int64_t strips_per_matrix;
  int64_t num_segments;

  explicit Plan(const SoftmaxProblem& given)
      : problem(with_merged_rows(given)),
        by_columns(goes_by_columns(given)),
        streamed(is_streamed(given.y)) {
    const Matrix x = matrix_at(problem.x, 0);
    if (by_columns || interleaves_rows(merged_alone(given.x))) {
      cols = std::min(x.cols, tuning::kInterleavedSegment);
      rows = std::max(round_up(rows_per_block(cols), kMaxLanes), tuning::kInterleavedRows);
    } else {
      cols = x.cols <= tuning::kMaxWholeRow ? x.cols : tuning::kRowSegment;
      rows = std::max(rows_per_block(cols),
                      interleaves_rows(matrix_at(problem.y, 0)) ? 2 * kMaxLanes : 1);
    }
    rows = std::min(rows, x.rows);
    strips_per_matrix = ceil_div(x.rows, rows);
    num_segments = ceil_div(x.cols, cols);
  }

  [[nodiscard]] int64_t num_strips() const { return num_matrices(problem.x) * strips_per_matrix; }
  // Of a block's factors and sums.
  [[nodiscard]] int64_t num_slots() const { return by_columns ? round_up(rows, kMaxLanes) : rows; }
  [[nodiscard]] int64_t num_lines() const { return by_columns ? cols : rows; }
  [[nodiscard]] FloatRows scratch(int64_t num_blocks) const {
    return {num_blocks * num_lines(), by_columns ? rows : cols};
  }
};

// The block that a thread is working on.
class Cursor {
 public:
  explicit Cursor(const Plan& plan) : plan_(plan) {}
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;
  ~Cursor() { hwy::FlushStream(); }

  void move_to(int64_t strip, int64_t segment) {
    if (strip < first_strip_ || strip >= first_strip_ + plan_.strips_per_matrix) {
      const int64_t index = strip / plan_.strips_per_matrix;
      first_strip_ = index * plan_.strips_per_matrix;
      x_ = matrix_at(plan_.problem.x, index);
      y_ = matrix_at(plan_.problem.y, index);
      mask_ = matrix_at(plan_.problem.mask, index);
    }
    const int64_t row = (strip - first_strip_) * plan_.rows;
    const int64_t col = segment * plan_.cols;
    window_ = {row, col, std::min(plan_.rows, x_.rows - row), std::min(plan_.cols, x_.cols - col)};
  }

  void weigh(Lines scores, bool fetches_output, float* factors, RowSum* sums) const {
    // A small block passes in less time than memory takes to answer.
    const int64_t lead = plan_.rows * plan_.cols <= tuning::kRowSegment ? 1 : 0;
    const Matrix source = lines_of(x_);
    const ScoreBlock block{&source,
                           scores,
                           window_,
                           x_.rows,
                           x_.cols,
                           mask_,
                           plan_.problem.options,
                           upcoming(source, (lead + 1) * block_stride(x_), scores),
                           fetches_output && !plan_.streamed
                               ? upcoming(lines_of(y_), lead * block_stride(y_), scores)
                               : nothing_upcoming(scores)};
    (plan_.by_columns ? kernels_.weigh_columns : kernels_.weigh_rows)(block, factors, sums);
  }

  void store(Lines weights, const float* factors) const {
    if (plan_.by_columns) kernels_.scale_columns(weights, window_, factors);
    kernels_.store_rows(weights, plan_.by_columns ? nullptr : factors, lines_of(y_),
                        plan_.streamed);
  }

 private:
  [[nodiscard]] Matrix lines_of(const Matrix& matrix) const {
    return plan_.by_columns ? window_.of(matrix).transposed() : window_.of(matrix);
  }

  [[nodiscard]] int64_t block_stride(const Matrix& matrix) const {
    return plan_.num_segments > 1 ? plan_.cols * matrix.col_stride : plan_.rows * matrix.row_stride;
  }

  const Kernels& kernels_ = *kernels();
  const Plan& plan_;
  int64_t first_strip_ = -plan_.strips_per_matrix;  // of these matrices
  Matrix x_;
  Matrix y_;
  std::optional<Matrix> mask_;
  Window window_{};
};

void run_whole_rows(const Plan& plan) {
  parallel_for(plan.num_strips(), plan.rows * plan.cols, [&](int64_t begin, int64_t end) {
    Cursor cursor(plan);
    const FloatRows scores = plan.scratch(1);
    std::vector<float> factors(plan.num_slots());
    for (int64_t strip = begin; strip < end; ++strip) {
      cursor.move_to(strip, 0);
      cursor.weigh(scores.from(0), true, factors.data(), nullptr);
      cursor.store(scores.from(0), factors.data());
    }
  });
}

// The factors of one row's segments, which lie `stride` apart in both arrays.
void merge_segments(const RowSum* sums, int64_t num_segments, int64_t stride, float* factors) {
  const int64_t end = num_segments * stride;
  RowSum whole{-std::numeric_limits<double>::infinity(), 0};
  for (int64_t i = 0; i < end; i += stride) {
    if (sums[i].sum != 0) whole.level = std::max(whole.level, sums[i].level);
  }
  for (int64_t i = 0; i < end; i += stride) {
    factors[i] = sums[i].sum == 0 ? 0 : static_cast<float>(std::exp(sums[i].level - whole.level));
    whole.sum += factors[i] * sums[i].sum;
  }
  for (int64_t i = 0; i < end; i += stride) factors[i] *= factor_for(whole.sum);
}

// Adjacent strips of several segments, between the two passes over their blocks.
class Strips {
 public:
  Strips(const Plan& plan, int64_t count)
      : plan_(plan),
        count_(count),
        waits_(num_blocks() * plan.rows * plan.cols <= tuning::kMaxWaitingWeights),
        waiting_(plan.scratch(waits_ ? num_blocks() : 0)),
        sums_(num_blocks() * plan.num_slots()),
        factors_(sums_.size()) {}

  [[nodiscard]] int64_t num_blocks() const { return count_ * plan_.num_segments; }

  void run_pass(int64_t first_strip, int64_t begin, int64_t end, bool stores) {
    Cursor cursor(plan_);
    const FloatRows own = plan_.scratch(waits_ ? 0 : 1);
    std::vector<float> unused(plan_.num_slots());
    for (int64_t block = begin; block < end; ++block) {
      const Lines lines = waits_ ? waiting_.from(block * plan_.num_lines()) : own.from(0);
      const int64_t slot = block * plan_.num_slots();
      cursor.move_to(first_strip + block / plan_.num_segments, block % plan_.num_segments);
      if (!stores || !waits_) cursor.weigh(lines, stores, unused.data(), &sums_[slot]);
      if (stores) cursor.store(lines, &factors_[slot]);
    }
  }

  void merge() {
    const int64_t slots = plan_.num_slots();
    for (int64_t strip = 0; strip < count_; ++strip) {
      for (int64_t row = 0; row < plan_.rows; ++row) {
        const int64_t first = strip * plan_.num_segments * slots + row;
        merge_segments(&sums_[first], plan_.num_segments, slots, &factors_[first]);
      }
    }
  }

 private:
  const Plan& plan_;
  int64_t count_;
  bool waits_;  // else each block is weighed again
  FloatRows waiting_;
  std::vector<RowSum> sums_;  // [strip][segment][row]
  std::vector<float> factors_;
};

void share_strips(const Plan& plan) {
  const int64_t strip_size = plan.rows * plan.cols * plan.num_segments;
  parallel_for(plan.num_strips(), strip_size, [&](int64_t begin, int64_t end) {
    Strips one(plan, 1);
    for (int64_t strip = begin; strip < end; ++strip) {
      one.run_pass(strip, 0, plan.num_segments, false);
      one.merge();
      one.run_pass(strip, 0, plan.num_segments, true);
    }
  });
}

void share_segments(const Plan& plan) {
  Strips all(plan, plan.num_strips());
  for (const bool stores : {false, true}) {
    if (stores) all.merge();
    parallel_for(all.num_blocks(), plan.rows * plan.cols,
                 [&](int64_t begin, int64_t end) { all.run_pass(0, begin, end, stores); });
  }
}

}  // namespace

void softmax(const SoftmaxProblem& problem) {
  const Plan plan(problem);
  if (plan.num_segments == 1) return run_whole_rows(plan);
  const int64_t num_threads = omp_get_max_threads();
  const bool divides_well = plan.num_strips() % num_threads == 0 ||
                            plan.num_strips() >= tuning::kStripsPerThread * num_threads;
  divides_well ? share_strips(plan) : share_segments(plan);
}

}  // namespace onchip::cpu
