// Every kernel variant and every kind of plan, not only those that the planner prefers.
#include "cuda/plan/planner.h"
#include "gpu/linear_check.h"

namespace onchip::testing {
namespace {

using Plans = HopperTest;

// Plans that differ in these run different code, or different paths through it.
auto kind_of(const cuda::LinearPlan& plan) {
  return std::tuple(plan.x_path, plan.row_tiles, std::min(plan.cluster_size, 3), plan.teams > 1,
                    plan.inbox_reuses, plan.block_units > plan.num_stages * plan.teams,
                    plan.release == cuda::Release::kByClock);
}

void expect_plans_match(const WeightCase& weight, int64_t m, DType dtype,
                        const cuda::SplitLimits& limits = {},
                        const cuda::DeviceInfo& device = small_gpu(), const Fused& fused = {}) {
  const LinearCheck check(weight, m, dtype, fused);
  check.expect_match(cuda::candidate_plans(check.shape(), limits, device), kind_of, device);
}

TEST_F(Plans, EveryVariantMatchesTheReference) {
  const std::array scale_dtypes = {DType::kFloat16, DType::kBFloat16, DType::kFloat32};
  size_t count = 0;
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    for (const int group_size : {16, 32, 64, 128}) {
      for (const Shift shift : {Shift::kSymmetric, Shift::kZeroPoints}) {
        for (const bool permuted : {false, true}) {
          const WeightCase weight{256, 100, group_size, shift, permuted, scale_dtypes[++count % 3]};
          for (const int m : {3, 16}) expect_plans_match(weight, m, dtype);
        }
      }
    }
  }
}

TEST_F(Plans, RingsThatWrapMatchTheReference) {
  for (const bool permuted : {false, true}) {
    for (const int m : {1, 13}) {
      expect_plans_match({3000, 180, 128, Shift::kZeroPoints, permuted}, m, DType::kFloat16);
    }
  }
}

TEST_F(Plans, WholeDeviceMatchesTheReference) {
  for (const bool permuted : {false, true}) {
    for (const int m : {1, 8, 13}) {
      expect_plans_match({6200, 8100, 128, Shift::kZeroPoints, permuted}, m, DType::kFloat16, {},
                         gpu_info());
    }
    expect_plans_match({2000, 200, 128, Shift::kSymmetric, permuted}, 9, DType::kFloat16,
                       {.num_parts = 13}, gpu_info());
  }
}

TEST_F(Plans, RaggedEdgesMatchTheReference) {
  for (const int m : {1, 2, 7, 16, 35}) {
    expect_plans_match({1001, 77, 0, Shift::kZeroPoints, true}, m, DType::kBFloat16);
    expect_plans_match({1002, 101, 0}, m, DType::kFloat16);
    expect_plans_match({1001, 101, 48}, m, DType::kFloat16);
    expect_plans_match({1000, 101, 1000}, m, DType::kFloat16);
  }
}

TEST_F(Plans, MorePartsThanUnitsMatchTheReference) {
  for (const int num_parts : {5, 14, 16, 64}) {
    for (const bool permuted : {false, true}) {
      expect_plans_match({384, 40, 128, Shift::kSymmetric, permuted}, 9, DType::kFloat16,
                         {.num_parts = num_parts});
    }
  }
}

TEST_F(Plans, EveryVariantNorms) {
  for_each_variant([](int count, WeightCase weight, DType dtype) {
    weight.k = count % 3 == 0 ? 296 : 384;
    const Fused fused{true, static_cast<Activation>(count % 3)};
    for (const int m : {count % 8 + 1, count % 8 + 9})
      expect_plans_match(weight, m, dtype, {}, small_gpu(), fused);
  });
}

TEST_F(Plans, NormsWithRingsThatWrapAndWithIdleBlocks) {
  for (const int m : {1, 13}) {
    expect_plans_match({6000, 180}, m, DType::kFloat16, {}, small_gpu(), {true});
    expect_plans_match({384, 41}, m, DType::kBFloat16, {.num_parts = 14}, small_gpu(), {true});
  }
}

TEST_F(Plans, NormsOnTheWholeDevice) {
  for (const int m : {1, 13}) {
    expect_plans_match({4200, 8100}, m, DType::kFloat16, {}, gpu_info(),
                       {true, Activation::kSwiGlu});
  }
}

// Weighted inputs or their squares would leave the range of their type.
TEST_F(Plans, NormsInputsOfAnySize) {
  for_each_variant([](int count, const WeightCase& weight, DType dtype) {
    const bool is_half = dtype == DType::kFloat16;
    for (const double scale : {is_half ? 1e-6 : 1e-30, is_half ? 1.4e4 : 1e30}) {
      const LinearCheck check(weight, count % 2 == 0 ? 3 : 10, dtype,
                              {.norm = true, .x_scale = scale});
      const auto cluster = [](const cuda::LinearPlan& plan) { return plan.cluster_size; };
      check.expect_match(cuda::candidate_plans(check.shape(), {}, small_gpu()), cluster,
                         small_gpu());
    }
  });
}

TEST_F(Plans, EpiloguesMatchTheReference) {
  for (const Fused& fused : kEpilogues) {
    for (const int m : {1, 7, 16, 35}) {
      const WeightCase weight{1000, 102, 128, Shift::kZeroPoints, m == 7};
      expect_plans_match(weight, m, m < 16 ? DType::kFloat16 : DType::kBFloat16, {}, small_gpu(),
                         fused);
    }
  }
}

}  // namespace
}  // namespace onchip::testing
