// The CPU's softmax and attention, on every instruction set that this processor has.
#include <hwy/cache_control.h>
#include <omp.h>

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

// The view that takes softmax along the middle one of three dimensions.
Tensor along_middle(HostMatrix& matrix, const Shape& shape) {
  Tensor tensor = view(matrix, {shape[0], shape[2], shape[1]});
  tensor.strides = {shape[1] * shape[2], 1, shape[2]};
  return tensor;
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

// Narrow, wide and interleaved rows, whole and in segments, each to rows of either kind.
TEST_P(CpuScores, EveryPlanMatchesTheReferenceOnAnyThreads) {
  const int num_threads = omp_get_max_threads();
  const std::array<Shape, 9> shapes = {{{1100, 3, 1},
                                        {70, 77, 1},
                                        {9, 1500, 1},
                                        {1, 70001, 1},
                                        {3, 33000, 1},
                                        {2, 21, 300},
                                        {9, 300, 17},
                                        {1, 600, 131},
                                        {1, 34000, 3}}};
  int trial = 0;
  for (const Shape& shape : shapes) {
    for (const bool masked : {false, true}) {
      SCOPED_TRACE(concat(shape, masked ? ", masked" : ""));
      const DType dtype = kFloats[++trial % 3];
      const int64_t size = shape[0] * shape[1] * shape[2];
      HostMatrix x = random_matrix(dtype, 1, size);
      HostMatrix added = random_matrix(DType::kFloat32, 1, size, 5);
      const auto run = [&](DType result, bool by_rows, void (*softmax)(const SoftmaxProblem&)) {
        HostMatrix y{result, 1, size};
        softmax({along_middle(x, shape),
                 masked ? std::optional(along_middle(added, shape)) : std::nullopt,
                 by_rows ? view(y, {shape[0], shape[2], shape[1]}) : along_middle(y, shape),
                 {.scale = 3}});
        return y;
      };
      for (const bool by_rows : {false, true}) {
        omp_set_num_threads(1);
        const HostMatrix y = run(dtype, by_rows, cpu::softmax);
        EXPECT_LE(relative_error(y, run(DType::kFloat64, by_rows, reference::softmax)),
                  tolerance(dtype));
        omp_set_num_threads(2);
        EXPECT_EQ(run(dtype, by_rows, cpu::softmax).bytes, y.bytes);
      }
    }
  }
  omp_set_num_threads(num_threads);
}

TEST_P(CpuScores, SegmentsAgreeOnNanAndOnHiddenRows) {
  for (const Shape& shape : {Shape{16, 33000, 1}, Shape{1, 600, 16}}) {
    HostMatrix x{DType::kFloat32, 1, 16 * shape[1]};
    for (int64_t i = 0; i < x.cols; ++i) x.view().store(0, i, -HUGE_VAL);
    const Tensor tensor = along_middle(x, shape);
    const auto row = [&](int64_t index) {
      return cpu::Window{index % shape[2], 0, 1, shape[1]}.of(matrix_at(tensor, index / shape[2]));
    };
    row(1).store(0, 3, -3e38);
    row(2).store(0, shape[1] - 1, NAN);
    row(3).store(0, 3, 3e38);
    row(3).store(0, shape[1] - 1, -3e38);
    cpu::softmax({tensor, {}, tensor, {}});
    for (int64_t i = 0; i < shape[1]; ++i) {
      ASSERT_EQ(row(0).load(0, i), 0);
      ASSERT_EQ(row(1).load(0, i), i == 3 ? 1 : 0);
      ASSERT_TRUE(std::isnan(row(2).load(0, i)));
      ASSERT_EQ(row(3).load(0, i), i == 3 ? 1 : 0);
    }
  }
}

TEST_P(CpuScores, StreamedRowsAreTheSameAtEveryAlignment) {
  HostMatrix values = random_matrix(DType::kFloat32, 1, 400);
  const cpu::Lines lines{reinterpret_cast<float*>(values.bytes.data()), 0};
  const float factor = 0.3F;
  for (const DType dtype : kFloats) {
    for (int64_t first = 0; first < 32; ++first) {
      for (int64_t size = 256; size < 288; ++size) {
        const auto stored = [&](bool streamed) {
          HostMatrix y{dtype, 1, 400};
          cpu::kernels()->store_rows(lines, &factor, cpu::Window{0, first, 1, size}.of(y.view()),
                                     streamed);
          hwy::FlushStream();
          return y.bytes;
        };
        ASSERT_EQ(stored(true), stored(false)) << dtype << ", " << first << ", " << size;
      }
    }
  }
}

TEST_P(CpuScores, TinyBFloat16ValuesKeepTheirShare) {
  const std::array<std::array<double, 3>, 3> factors = {
      {{4e-39, 5e37, 1}, {5e37, 4e-39, 1}, {1e-19, 1e-20, 2e38}}};
  for (const auto& [of_q, of_k, scale] : factors) {
    HostMatrix q = random_matrix(DType::kBFloat16, 1, 280, 3);
    HostMatrix k = random_matrix(DType::kBFloat16, 1, 280, 4);
    for (int i = 0; i < 280; ++i) {
      q.view().store(0, i, of_q * q[i]);
      k.view().store(0, i, of_k * k[i]);
    }
    HostMatrix y{DType::kBFloat16, 40, 40};
    HostMatrix exact{DType::kFloat64, 40, 40};
    AttentionProblem problem{view(q, {1, 1, 40, 7}),  view(k, {1, 1, 40, 7}), {},
                             view(y, {1, 1, 40, 40}), Reduce::kNone,          {.scale = scale}};
    cpu::attention_probs(problem);
    problem.out = view(exact, {1, 1, 40, 40});
    reference::attention_probs(problem);
    EXPECT_LE(relative_error(y, exact), tolerance(DType::kBFloat16)) << of_q;
  }
}

}  // namespace
}  // namespace onchip::testing
