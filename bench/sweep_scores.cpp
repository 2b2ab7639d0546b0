// Times every candidate plan for softmax, probabilities, key scores and attention beside the cost
// model's estimate, and reports the planner's regret. Each line of input is one of:
//
//   softmax ELEMENT_BYTES ROWS COLS TRANSPOSED CAUSAL MASKED
//   probs PASS HEADS KEY_HEADS QUERIES KEYS DIM CAUSAL MASKED
//   attention BATCH HEADS KEY_HEADS QUERIES FIRST_KEYS OTHER_KEYS DIM CAUSAL MASKED PAGE_SLOTS
//
// With 0 slots the cache is dense, and every sequence has as many keys as the first.
#include <iostream>
#include <numeric>

#include "cuda/attention/attention.h"
#include "cuda/attention/task.h"
#include "cuda/probs/probs.h"
#include "cuda/softmax/softmax.h"
#include "graph_timer.h"

namespace onchip::bench {
namespace {

constexpr int64_t kPoolBytes = int64_t{5} << 30;
constexpr size_t kMostPlans = 40;  // the best by the model
constexpr int64_t kRotatedBytes = 320'000'000;

// Hands out tensors whose copies, one for each round, lie apart.
class Pool {
 public:
  Pool() {
    const testing::GpuMatrix values(testing::random_matrix(DType::kBFloat16, 1, 1 << 22));
    for (int64_t offset = 0; offset < kPoolBytes; offset += 2 << 22) {
      require(cudaMemcpy(bytes(inputs_) + offset, values.view().data, 2 << 22, cudaMemcpyDefault));
    }
  }

  // Starts a round.
  void rewind(int64_t round) {
    if (round == 0) used_ = 0;
  }

  Tensor input(DType dtype, const Shape& shape) { return take(inputs_, dtype, shape); }
  Tensor output(DType dtype, const Shape& shape) { return take(outputs_, dtype, shape); }

  // As many as rotate through more memory than the L2 cache holds.
  [[nodiscard]] int64_t num_rounds() const {
    return std::clamp<int64_t>(kRotatedBytes / used_ + 1, used_ > kPoolBytes / 4 ? 1 : 3, 128);
  }

 private:
  static std::byte* bytes(const std::shared_ptr<void>& memory) {
    return static_cast<std::byte*>(memory.get());
  }

  Tensor take(const std::shared_ptr<void>& memory, DType dtype, const Shape& shape) {
    const Tensor tensor = host_tensor(bytes(memory) + used_, dtype, shape);
    used_ += round_up(shape[0] * tensor.strides[0] * size_of(dtype), 256);
    if (used_ > kPoolBytes) throw std::runtime_error("the shape is too large");
    return tensor;
  }

  std::shared_ptr<void> inputs_ = testing::gpu_bytes(kPoolBytes);
  std::shared_ptr<void> outputs_ = testing::gpu_bytes(kPoolBytes);
  int64_t used_ = 0;
};

auto fields_of(const cuda::SoftmaxPlan& plan) {
  return std::array{plan.tile.num_values, plan.tile.num_edges, plan.lanes,
                    plan.row_warps,       plan.cluster_size,   plan.num_chunks};
}

auto fields_of(const cuda::ProbsPlan& plan) {
  return std::array{plan.kernel.keys,        plan.kernel.streams ? 1 : 0, plan.schedule.teams,
                    plan.schedule.num_ranks, plan.schedule.num_clusters,  plan.num_stages,
                    plan.num_spans};
}

std::vector<int> fields_of(const cuda::AttentionPlan& plan) {
  if (const auto* prefill = std::get_if<cuda::PrefillPlan>(&plan))
    return {prefill->kernel.keys, prefill->kernel.teams};
  const auto& decode = std::get<cuda::DecodePlan>(plan);
  return {decode.kernel.warp_rows, decode.team_warps, decode.num_teams,
          decode.takes_ranges ? 0 : decode.cluster_size, decode.num_blocks};
}

// Returns the regret. `next_problem()` takes its tensors from the pool.
template <class Shape, class NextProblem>
double sweep(const std::string& line, const Shape& shape, Pool& pool, NextProblem next_problem) {
  const cuda::DeviceInfo& device = testing::gpu_info();
  const auto estimate = [&](const auto& plan) { return cuda::estimate_us(plan, shape, device); };
  std::vector plans = cuda::candidate_plans(shape, device);
  std::ranges::stable_sort(plans, {}, estimate);
  plans.resize(std::min<size_t>(plans.size(), kMostPlans));
  if (plans.empty()) return 0;
  const int64_t num_rounds = pool.num_rounds();
  std::vector<double> times;
  for (const auto& plan : plans) {
    times.push_back(time_us(num_rounds, [&](int64_t round, cudaStream_t stream) {
      pool.rewind(round);
      auto problem = next_problem();
      problem.stream = stream;
      require(cuda::launch_plan(problem, plan, device));
    }));
    std::cout << line;
    for (const int field : fields_of(plan)) std::cout << ',' << field;
    std::cout << ',' << estimate(plan) << ',' << times.back() << '\n';
  }
  const double best_us = std::ranges::min(times);
  std::cerr << line << ": " << times[0] << " us, best " << best_us << std::endl;
  return times[0] / best_us - 1;
}

ScoreOptions options_of(bool causal) {
  return {.scale = 0.1, .causal = causal ? Causal::kBottomRight : Causal::kNone};
}

double sweep_softmax(const std::string& line, std::istream& words, Pool& pool) {
  std::array<int64_t, 6> numbers{};
  for (int64_t& number : numbers) words >> number;
  const auto next_problem = [&] {
    const auto [element_bytes, rows, cols, transposed, causal, masked] = numbers;
    const DType dtype = element_bytes == 2 ? DType::kBFloat16 : DType::kFloat32;
    SoftmaxProblem problem{pool.input(dtype, {rows, cols}),
                           {},
                           pool.output(dtype, {rows, cols}),
                           options_of(causal != 0)};
    if (transposed != 0) problem.x.strides = problem.y.strides = {1, rows};
    if (masked != 0) problem.mask = pool.input(dtype, {rows, cols});
    return problem;
  };
  return sweep(line, cuda::shape_of(next_problem()), pool, next_problem);
}

double sweep_probs(const std::string& line, std::istream& words, Pool& pool) {
  std::array<int64_t, 8> numbers{};
  for (int64_t& number : numbers) words >> number;
  const auto pass = static_cast<cuda::Pass>(numbers[0]);
  const auto next_problem = [&] {
    const auto [unused, heads, key_heads, queries, keys, dim, causal, masked] = numbers;
    constexpr DType kType = DType::kBFloat16;
    const bool folds = pass != cuda::Pass::kProbs;
    AttentionProblem problem{
        .q = pool.input(kType, {1, heads, queries, dim}),
        .k = pool.input(kType, {1, key_heads, keys, dim}),
        .mask = {},
        .out = pool.output(folds ? DType::kFloat32 : kType, {1, heads, folds ? 1 : queries, keys}),
        .reduce = folds ? Reduce::kSum : Reduce::kNone,
        .options = options_of(causal != 0),
        .scratch = pool.output(kType, {cuda::key_scores_scratch_bytes(heads * queries) / 2}).data};
    if (masked != 0) {
      problem.mask = pool.input(kType, {1, 1, queries, keys});
      problem.mask->strides[1] = 0;
    }
    return problem;
  };
  cuda::ProbsShape shape = cuda::shape_of(next_problem());
  shape.pass = pass;
  return sweep(line, shape, pool, next_problem);
}

// Each sequence's length and then its row of a table of shuffled pages, once for every round.
class PageTables {
 public:
  PageTables(int64_t batch, int64_t first_keys, int64_t other_keys, int64_t slots)
      : batch_(batch), width_(1 + ceil_div(first_keys, slots)) {
    num_pages = width_ - 1 + (batch - 1) * ceil_div(other_keys, slots);
    std::vector<int32_t> pages(num_pages);
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, std::mt19937(1));
    std::vector<int32_t> rows(batch * width_);
    auto next = pages.begin();
    for (int64_t row = 0; row < batch; ++row) {
      const int64_t length = row == 0 ? first_keys : other_keys;
      rows[row * width_] = static_cast<int32_t>(length);
      std::copy_n(next, ceil_div(length, slots), &rows[row * width_ + 1]);
      next += ceil_div(length, slots);
    }
    memory_ = testing::gpu_bytes(4 * std::ssize(rows) * kCopies);
    for (int copy = 0; copy < kCopies; ++copy)
      require(cudaMemcpy(next_copy(), rows.data(), 4 * rows.size(), cudaMemcpyDefault));
  }

  PagedSequences next() {
    int32_t* rows = next_copy();
    PagedSequences paged{host_tensor(rows + 1, DType::kInt32, {batch_, width_ - 1}),
                         host_tensor(rows, DType::kInt32, {batch_})};
    paged.page_table.strides[0] = paged.lengths.strides[0] = width_;
    return paged;
  }

  int64_t num_pages = 0;

 private:
  static constexpr int kCopies = 128;

  int32_t* next_copy() {
    return static_cast<int32_t*>(memory_.get()) + count_++ % kCopies * batch_ * width_;
  }

  int64_t batch_;
  int64_t width_;
  int64_t count_ = 0;
  std::shared_ptr<void> memory_;
};

double sweep_attention(const std::string& line, std::istream& words, Pool& pool) {
  std::array<int64_t, 10> numbers{};
  for (int64_t& number : numbers) words >> number;
  std::optional<PageTables> tables;
  if (numbers[9] != 0) tables.emplace(numbers[0], numbers[4], numbers[5], numbers[9]);
  const auto scratch = testing::gpu_bytes(1 << 27);
  const auto next_problem = [&] {
    const auto [batch, heads, key_heads, queries, keys, unused, dim, causal, masked, slots] =
        numbers;
    constexpr DType kType = DType::kBFloat16;
    const Shape cache{tables ? tables->num_pages : batch, key_heads, tables ? slots : keys, dim};
    AttendProblem problem;
    problem.q = pool.input(kType, {batch, heads, queries, dim});
    problem.k = pool.input(kType, cache);
    problem.v = pool.input(kType, cache);
    problem.out = pool.output(kType, problem.q.shape);
    problem.options = options_of(causal != 0);
    problem.scratch.data = scratch.get();
    if (tables) problem.paged = tables->next();
    if (slots > 0)  // as servers keep them, with the heads innermost
      problem.k.strides = problem.v.strides = {slots * key_heads * dim, dim, key_heads * dim, 1};
    if (masked != 0) {
      problem.mask = pool.input(DType::kBool, {batch, 1, queries, problem.most_keys()});
      problem.mask->strides[1] = 0;
    }
    return problem;
  };
  return sweep(line, cuda::shape_of(next_problem()), pool, next_problem);
}

}  // namespace
}  // namespace onchip::bench

int main() try {
  onchip::bench::Pool pool;
  double total_regret = 0;
  int count = 0;
  for (std::string line; std::getline(std::cin, line); ++count) {
    std::istringstream words(line);
    std::string op;
    words >> op;
    pool.rewind(0);
    const auto sweep = op == "softmax" ? onchip::bench::sweep_softmax
                       : op == "probs" ? onchip::bench::sweep_probs
                                       : onchip::bench::sweep_attention;
    total_regret += sweep(line, words, pool);
  }
  std::cerr << "mean regret " << 100 * total_regret / std::max(count, 1) << "%\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
