// Times every candidate plan for softmax, probabilities and key scores beside the cost model's
// estimate, and reports the planner's regret. Each line of input is one of:
//
//   softmax ELEMENT_BYTES ROWS COLS TRANSPOSED CAUSAL MASKED
//   probs PASS HEADS KEY_HEADS QUERIES KEYS DIM CAUSAL MASKED
#include <iostream>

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
    total_regret += op == "softmax" ? onchip::bench::sweep_softmax(line, words, pool)
                                    : onchip::bench::sweep_probs(line, words, pool);
  }
  std::cerr << "mean regret " << 100 * total_regret / std::max(count, 1) << "%\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
