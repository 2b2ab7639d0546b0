// The portable linear kernel: every variant, every kind of plan, and the options.
#include <gmock/gmock.h>

#include "gpu/linear_check.h"

namespace onchip::testing {
namespace {

using PortableLinear = GpuTest;
using Plan = cuda::PortableLinearPlan;

auto variant_of(const Plan& plan) {
  return std::tuple(plan.tile.token_tiles, plan.tile.row_tiles,
                    plan.x_source == cuda::XSource::kScattered);
}

// Plans that differ in these take different paths through a variant.
auto kind_of(const Plan& plan) {
  return std::tuple(variant_of(plan), plan.team_warps > 1, plan.split.teams > 1,
                    plan.split.rounds > 1, plan.block_tiles % plan.tile.row_tiles,
                    plan.window_turns < plan.num_turns);
}

// With the least shared memory that a supported GPU has.
cuda::DeviceInfo lean_gpu() {
  cuda::DeviceInfo device = as_portable(small_gpu());
  device.block_shared_bytes = 99 << 10;
  device.sm_shared_bytes = 100 << 10;
  return device;
}

template <class KindOf>
void expect_plans_match(const WeightCase& weight, int64_t m, DType dtype, KindOf kinds,
                        const cuda::PortableLimits& limits = {},
                        const cuda::DeviceInfo& device = lean_gpu()) {
  const LinearCheck check(weight, m, dtype);
  check.expect_match(cuda::candidate_portable_plans(check.shape(), limits, device), kinds,
                     as_portable(gpu_info()));
}

TEST_F(PortableLinear, EpiloguesMatchTheReference) {
  for (const Fused& fused : kEpilogues) {
    for (const int m : {3, 70}) {
      const LinearCheck check({512, 102}, m, DType::kBFloat16, fused);
      check.expect_match(cuda::candidate_portable_plans(check.shape(), {}, lean_gpu()), kind_of,
                         as_portable(gpu_info()));
    }
  }
}

// In fp32, with the plan that the planner chooses.
HostMatrix product(const Matrix& x, const GpuWeight& w, const LinearOptions& options) {
  const GpuMatrix y({DType::kFloat32, x.rows, w.packed.spec.n});
  y.poison();
  require(cuda::portable_linear({x, w.packed, {}, y.view(), options}, as_portable(gpu_info())));
  return y.download();
}

TEST_F(PortableLinear, EveryVariantMatchesTheReference) {
  for_each_variant([](int count, WeightCase weight, DType dtype) {
    weight.permuted = count % 4 == 0;
    expect_plans_match(weight, 35 + count / 3, dtype, variant_of);
  });
}

TEST_F(PortableLinear, EveryKindOfPlanMatchesTheReference) {
  expect_plans_match({1160, 140, 128, Shift::kZeroPoints}, 33, DType::kFloat16, kind_of);
  expect_plans_match({1160, 70, 64}, 1, DType::kBFloat16, kind_of);
}

TEST_F(PortableLinear, RingsThatWrapMatchTheReference) {
  const auto ring = [](const Plan& plan) {
    return std::tuple(plan.tile.token_tiles, plan.num_stages, plan.team_warps > 1);
  };
  expect_plans_match({1600, 130}, 33, DType::kFloat16, ring, {.num_parts = 2, .teams = 2});
}

TEST_F(PortableLinear, RaggedEdgesMatchTheReference) {
  expect_plans_match({8, 1, 8}, 17, DType::kFloat16, variant_of);
  expect_plans_match({328, 109, 48}, 34, DType::kBFloat16, variant_of);
  expect_plans_match({200, 98, 200}, 97, DType::kFloat16, variant_of);
  expect_plans_match({1001, 37, 0, Shift::kZeroPoints, true}, 7, DType::kBFloat16, variant_of);
  expect_plans_match({1002, 21}, 10, DType::kFloat16, variant_of);
  expect_plans_match({0, 21}, 3, DType::kFloat16, variant_of);
}

TEST_F(PortableLinear, WindowsOfXMatchTheReference) {
  for (const int k : {6000, 6001}) {
    expect_plans_match({k, 20, 128, Shift::kZeroPoints, true}, 9, DType::kFloat16, kind_of,
                       {.has_scratch = false});
  }
}

TEST_F(PortableLinear, ForcedSplitsMatchTheReference) {
  const auto split = [](const Plan& plan) {
    return std::tuple(plan.split.teams, plan.x_source == cuda::XSource::kScattered);
  };
  for (const int num_parts : {1, 6, 13, 64}) {
    expect_plans_match({2200, 40, 128, Shift::kSymmetric, true}, 3, DType::kFloat16, split,
                       {.num_parts = num_parts});
  }
}

TEST_F(PortableLinear, WholeDeviceMatchesTheReference) {
  for (const int m : {1, 13}) {
    expect_plans_match({6200, 8100, 128, Shift::kZeroPoints}, m, DType::kFloat16, kind_of, {},
                       gpu_info());
  }
  expect_plans_match({520, 2000}, 700, DType::kBFloat16, kind_of, {}, gpu_info());
}

TEST_F(PortableLinear, InvariantRowsKeepTheirBits) {
  constexpr int64_t kTokens = 40;
  for (const bool permuted : {false, true}) {
    const GpuWeight w(random_weight({1024, 40, 128, Shift::kZeroPoints, permuted}));
    const GpuMatrix x(random_matrix(DType::kFloat16, kTokens, 1024));
    const int64_t scratch_bytes = kTokens * 1024 * 2;
    const std::shared_ptr<void> scratch = gpu_bytes(scratch_bytes);
    const HostMatrix whole =
        product(x.view(), w, {.batch_invariant = true, .scratch = {scratch.get(), scratch_bytes}});
    for (const int64_t m : {1, 5, 16, 33}) {
      Matrix last_rows = x.view();
      last_rows.data = last_rows.address(kTokens - m, 0);
      last_rows.rows = m;
      const HostMatrix part = product(last_rows, w, {.batch_invariant = true});
      EXPECT_TRUE(std::equal(part.bytes.rbegin(), part.bytes.rend(), whole.bytes.rbegin())) << m;
    }
  }
}

TEST_F(PortableLinear, ViewsOfXGiveTheSameBits) {
  constexpr int64_t kTokens = 19;
  constexpr int64_t kInputs = 200;
  const GpuWeight w(random_weight({kInputs, 40}));
  HostMatrix packed = random_matrix(DType::kFloat16, kTokens, kInputs);
  const HostMatrix expected = product(GpuMatrix(packed).view(), w, {.batch_invariant = true});
  for (const auto& [row_stride, col_stride] : {std::pair(264, 1), {203, 1}, {400, 2}}) {
    HostMatrix wide{DType::kFloat16, kTokens, row_stride};
    std::ranges::fill(wide.bytes, std::byte{0xff});  // NaN between the inputs
    Matrix view{wide.bytes.data(), wide.dtype, kTokens, kInputs, row_stride, col_stride};
    for (int64_t i = 0; i < kTokens * kInputs; ++i) {
      store_real(view.address(i / kInputs, i % kInputs), view.dtype, 0, packed[i]);
    }
    const GpuMatrix x(wide);
    view.data = x.view().data;
    EXPECT_TRUE(product(view, w, {.batch_invariant = true}).bytes == expected.bytes) << row_stride;
  }
}

TEST_F(PortableLinear, WholeDeviceTakesMoreTokensThanOneLaunch) {
  const GpuWeight w(random_weight({8, 1, 8}));
  const GpuMatrix row(random_matrix(DType::kFloat16, 1, 8));
  Matrix repeated = row.view();
  repeated.rows = 5'000'000;
  repeated.row_stride = 0;
  const double expected = product(row.view(), w, {})[0];
  const HostMatrix y = product(repeated, w, {});
  for (int64_t token = 0; token < y.rows; ++token) ASSERT_EQ(y[token], expected) << token;
}

TEST_F(PortableLinear, RefusesASplitByName) {
  const GpuWeight w(random_weight({128, 16}));
  const GpuMatrix x(random_matrix(DType::kFloat16, 1, 128));
  EXPECT_THAT([&] { product(x.view(), w, {.split_k = 17}); },
              ::testing::ThrowsMessage<std::runtime_error>(::testing::HasSubstr("split_k is 17")));
}

}  // namespace
}  // namespace onchip::testing
