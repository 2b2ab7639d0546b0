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
                        const cuda::DeviceInfo& device = small_gpu()) {
  const LinearCheck check(weight, m, dtype);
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

}  // namespace
}  // namespace onchip::testing
