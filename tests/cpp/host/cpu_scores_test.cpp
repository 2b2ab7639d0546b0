// The CPU's softmax and attention, on every instruction set that this processor has.
#include "cpu/attention_probs.h"
#include "cpu/softmax.h"
#include "host/cpu_test.h"
#include "reference/scores.h"

namespace onchip::testing {
namespace {

using CpuScores = CpuTest;
INSTANTIATE_TEST_SUITE_P(Targets, CpuScores, every_target(), target_name);

Tensor view(HostMatrix& matrix, const Shape& shape) {
  return host_tensor(matrix.bytes.data(), matrix.dtype, shape);
}

TEST_P(CpuScores, RandomProblemsMatchTheReference) {
  std::mt19937 random(1);
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(trial);
    const DType dtype = kFloats[below(3)];
    const int64_t queries = 1 + below(60);
    const int64_t keys = 20 + below(100);
    const int64_t dim = 1 + below(40);
    const Shape shape{1, 2, queries, keys};
    ScoreOptions options{.scale = 0.3, .causal = static_cast<Causal>(below(3))};
    if (below(3) == 0) options.softcap = 5;
    if (options.causal != Causal::kNone && below(2) == 0) options.window = 1 + below(50);
    HostMatrix added = random_matrix(kFloats[below(3)], 2 * queries, keys, 5);
    const auto mask = below(2) == 0 ? std::optional(view(added, shape)) : std::nullopt;

    HostMatrix x = random_matrix(dtype, 2 * queries, keys);
    HostMatrix y{dtype, 2 * queries, keys};
    HostMatrix exact{DType::kFloat64, 2 * queries, keys};
    cpu::softmax({view(x, shape), mask, view(y, shape), options});
    reference::softmax({view(x, shape), mask, view(exact, shape), options});
    EXPECT_LE(relative_error(y, exact), tolerance(dtype));

    HostMatrix q = random_matrix(dtype, 2 * queries, dim, 3);
    HostMatrix k = random_matrix(dtype, keys, dim, 4);
    AttentionProblem problem{view(q, {1, 2, queries, dim}),
                             view(k, {1, 1, keys, dim}),
                             mask,
                             view(y, shape),
                             Reduce::kNone,
                             options};
    cpu::attention_probs(problem);
    problem.out = view(exact, shape);
    reference::attention_probs(problem);
    EXPECT_LE(relative_error(y, exact), tolerance(dtype));
  }
}

TEST_P(CpuScores, NanSpreadsAndMinusInfinityGivesZero) {
  HostMatrix x{DType::kFloat32, 3, 50};
  for (int i = 0; i < 150; ++i) x.view().store(0, i, -HUGE_VAL);
  x.view().store(1, 33, 2);
  x.view().store(2, 17, NAN);
  cpu::softmax({view(x, {3, 50}), {}, view(x, {3, 50}), {}});
  for (int i = 0; i < 100; ++i) EXPECT_EQ(x[i], i == 83 ? 1 : 0);
  for (int i = 100; i < 150; ++i) EXPECT_TRUE(std::isnan(x[i]));
}

}  // namespace
}  // namespace onchip::testing
