#include "cuda/plan/gemm_plan.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "support/devices.h"

namespace onchip::cuda {
namespace {

template <class RangeOf>
void expect_partition(int total, int num_ranks, RangeOf range_of) {
  int next = 0;
  for (int rank = 0; rank < num_ranks; ++rank) {
    ASSERT_EQ(range_of(rank).begin, next);
    ASSERT_GE(range_of(rank).size, 0);
    next += range_of(rank).size;
  }
  EXPECT_EQ(next, total);
}

void expect_covers_once(const GemmPlan& plan, const LinearShape& shape) {
  const auto num_rows = static_cast<int>(ceil_div(shape.m, plan.tokens));
  std::set<std::pair<int, int>> corners;
  for (int index = 0; index < num_rows * plan.num_columns; ++index) {
    const Patch patch = patch_at(plan, num_rows, index);
    ASSERT_TRUE(patch.first_tile < shape.num_tiles && patch.first_token < shape.m);
    ASSERT_EQ(patch.first_tile % plan.block_tiles + patch.first_token % plan.tokens, 0);
    corners.emplace(patch.first_tile, patch.first_token);
  }
  EXPECT_EQ(std::ssize(corners), num_rows * ceil_div(shape.num_tiles, plan.block_tiles));
  expect_partition(shape.num_units, plan.cluster_size,
                   [&](int rank) { return plan.units_of(rank); });
  expect_partition(plan.block_tiles * plan.tokens / kTileTokens, plan.cluster_size,
                   [&](int rank) { return plan.fragments_of(rank); });
}

void expect_within_limits(const GemmPlan& plan, const LinearShape& shape,
                          const DeviceInfo& device) {
  EXPECT_GT(device.max_clusters[plan.cluster_size], 0);
  EXPECT_TRUE(2 <= plan.num_stages && plan.num_stages <= kMaxStages);
  EXPECT_EQ(plan.stage_bytes % kSwizzleBytes, 0);
  EXPECT_GE(plan.stage_bytes, plan.tile.x_bytes() + plan.block_tiles * shape.record_bytes);
  const int inbox_bytes = plan.rank_fragments * plan.cluster_size * kFragmentBytes;
  EXPECT_LE(kHeaderBytes + std::max(plan.num_stages * plan.stage_bytes, inbox_bytes),
            plan.shared_bytes);
  EXPECT_LE(plan.shared_bytes, device.block_shared_bytes);
}

TEST(GemmPlans, CoverRandomProblemsOnceWithinTheDevicesLimits) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return std::uniform_int_distribution(1, most)(random); };
  for (int trial = 0; trial < 40; ++trial) {
    const DeviceInfo& device = trial % 4 == 0 ? kSlice : kH100;
    const LinearShape shape = linear_shape(up_to(2500), up_to(5000), up_to(2000), 8 << up_to(4));
    const std::vector plans = candidate_gemm_plans(shape, trial % 9, device);
    ASSERT_FALSE(plans.empty());
    for (const GemmPlan& plan : plans) {
      EXPECT_TRUE(trial % 9 == 0 || plan.cluster_size == trial % 9);
      expect_covers_once(plan, shape);
      expect_within_limits(plan, shape, device);
      ASSERT_FALSE(HasFailure()) << "trial " << trial;
    }
  }
}

TEST(GemmPlans, ServeLargeBatchesWhereTheyCan) {
  EXPECT_TRUE(plan_gemm_if_faster(linear_shape(64, 4096, 28672), 0, kH100));
  EXPECT_TRUE(plan_gemm_if_faster(linear_shape(1 << 30, kMaxWeightDim, kMaxWeightDim), 0, kH100));
  EXPECT_FALSE(plan_gemm_if_faster(linear_shape(32, 8192, 2048, 16), 0, kH100));
  EXPECT_TRUE(plan_gemm_if_faster(linear_shape(4096, 4096, 4096, 128, false), 0, kH100));
  EXPECT_FALSE(plan_gemm_if_faster(linear_shape(4096, 1 << 17, 4096, 128, false), 0, kH100));
  EXPECT_FALSE(plan_gemm_if_faster(linear_shape(4096, 4096, 4096), 16, kH100));
}

}  // namespace
}  // namespace onchip::cuda
