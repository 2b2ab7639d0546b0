// The large-batch kernel: every variant and every kind of plan.
#include "gpu/linear_check.h"

namespace onchip::testing {
namespace {

using Gemm = HopperTest;

auto tile_of(const cuda::GemmPlan& plan) {
  return std::tuple(plan.tile.product_tokens, plan.tile.num_products, plan.tile.row_tiles);
}

auto kind_of(const cuda::GemmPlan& plan) {
  return std::tuple(tile_of(plan), plan.strips > plan.groups, plan.num_wide != plan.num_columns,
                    plan.cluster_size > 1, plan.inbox_reuses, plan.stages_y);
}

template <class KindOf>
void expect_plans_match(const WeightCase& weight, int64_t m, DType dtype, KindOf kinds,
                        int num_parts = 0, const cuda::DeviceInfo& device = small_gpu()) {
  const LinearCheck check(weight, m, dtype);
  check.expect_match(cuda::candidate_gemm_plans(check.shape(), num_parts, device), kinds, device);
}

TEST_F(Gemm, EveryVariantMatchesTheReference) {
  for_each_variant([](int count, const WeightCase& weight, DType dtype) {
    expect_plans_match(weight, 130 + count / 3, dtype, tile_of);
  });
}

TEST_F(Gemm, EveryKindOfPlanMatchesTheReference) {
  expect_plans_match({1160, 296, 128, Shift::kZeroPoints}, 130, DType::kFloat16, kind_of);
}

TEST_F(Gemm, EpiloguesMatchTheReference) {
  for (const Fused& fused : kEpilogues) {
    const LinearCheck check({512, 424}, 130, DType::kFloat16, fused);
    check.expect_match(cuda::candidate_gemm_plans(check.shape(), 0, small_gpu()), kind_of,
                       small_gpu());
  }
}

TEST_F(Gemm, StagedResultsMatchTheReference) {
  const auto staging = [](const cuda::GemmPlan& plan) {
    return std::tuple(tile_of(plan), plan.stages_y);
  };
  expect_plans_match({128, 1096}, 270, DType::kBFloat16, staging, 1);
  expect_plans_match({128, 70}, 37, DType::kFloat16, staging, 1);  // a y that cannot be staged
}

TEST_F(Gemm, SharedThirdStripsMatchTheReference) {
  const auto sharing = [](const cuda::GemmPlan& plan) {
    const bool mixed = plan.num_wide != plan.num_columns;
    const bool shares = plan.shares_third && (plan.strips == 3 || (plan.strips == 4 && mixed));
    return shares ? std::tuple(plan.tokens, plan.strips, mixed) : std::tuple(0, 0, false);
  };
  for (const int num_parts : {1, 2}) {
    expect_plans_match({640, 440, 64, Shift::kZeroPoints}, 300, DType::kFloat16, sharing,
                       num_parts);
    expect_plans_match({128, 192}, 101, DType::kBFloat16, sharing, num_parts);
  }
}

TEST_F(Gemm, RaggedEdgesMatchTheReference) {
  for (const int num_parts : {1, 3, 8}) {
    expect_plans_match({8, 1, 8}, 17, DType::kFloat16, tile_of, num_parts);
    expect_plans_match({328, 77, 48}, 34, DType::kBFloat16, tile_of, num_parts);
    expect_plans_match({200, 18, 200}, 97, DType::kFloat16, tile_of, num_parts);
  }
}

TEST_F(Gemm, ReorderedInputsMatchTheReference) {
  for (const int m : {17, 20, 38}) {  // blocks of 2 and 4 tokens
    expect_plans_match({4200, 20, 128, Shift::kZeroPoints, true}, m, DType::kFloat16, tile_of, 2);
    expect_plans_match({601, 20, 0, Shift::kSymmetric, true}, m, DType::kBFloat16, tile_of, 1);
    expect_plans_match({131, 20}, m, DType::kFloat16, tile_of, 1);
  }
}

TEST_F(Gemm, WholeDeviceMatchesTheReference) {
  const auto everything = [](const cuda::GemmPlan& plan) {
    return std::tuple(kind_of(plan), plan.strips, std::min(plan.cluster_size, 3));
  };
  expect_plans_match({3000, 700, 128, Shift::kZeroPoints}, 101, DType::kBFloat16, everything, 0,
                     gpu_info());
  expect_plans_match({520, 4000}, 1200, DType::kFloat16, kind_of, 1, gpu_info());
}

}  // namespace
}  // namespace onchip::testing
