#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "cuda/plan/divisor.h"
#include "cuda/plan/planner.h"
#include "support/devices.h"

namespace onchip::cuda {
namespace {

void expect_covers_once(const LinearPlan& plan, const LinearShape& shape) {
  int next = 0;
  for (int cluster = 0; cluster < plan.num_clusters; ++cluster) {
    const Range owned = plan.owned_tiles(cluster);
    const int first = plan.first_loaded_tile(cluster);
    ASSERT_EQ(owned.begin, next);
    next += owned.size;
    ASSERT_TRUE(0 <= first && first <= owned.begin);
    ASSERT_TRUE(next <= first + plan.block_tiles && first + plan.block_tiles <= shape.num_tiles);
  }
  EXPECT_EQ(next, shape.num_tiles);
  next = 0;
  for (int rank = 0; rank < plan.cluster_size; ++rank) {
    ASSERT_EQ(plan.units_of(rank).begin, next);
    next += plan.units_of(rank).size;
  }
  EXPECT_EQ(next, shape.num_units);
  EXPECT_GE(plan.team_warps * plan.row_tiles, plan.block_tiles);
  EXPECT_GE(plan.tile.token_tiles * kTileTokens, plan.tokens);
}

void expect_within_limits(const LinearPlan& plan, const DeviceInfo& device) {
  EXPECT_GT(device.max_clusters[plan.cluster_size], 0);
  EXPECT_LE(plan.num_warps(), plan.tile.max_warps());
  EXPECT_GE(plan.num_consumers, plan.tile.token_tiles);
  EXPECT_LE(plan.shared_bytes, device.block_shared_bytes);
  EXPECT_TRUE(1 <= plan.num_stages && plan.num_stages <= kMaxStages);
  EXPECT_TRUE(1 <= plan.refill_depth && plan.refill_depth <= plan.num_stages);
  EXPECT_LE(plan.teams * plan.x_unit_bytes,
            plan.x_path == XPath::kStreamed ? plan.x_stage_bytes : 1 << 30);
  const int loop_end = plan.ring_offset + plan.num_stages * plan.stage_bytes;
  EXPECT_LE(loop_end, plan.norm_offset);
  EXPECT_LE(plan.squares_offset + (plan.norms ? plan.cluster_size * kSquaresBytes : 0),
            plan.shared_bytes);
  EXPECT_TRUE(plan.inbox_reuses || plan.inbox_offset >= loop_end);
  EXPECT_EQ(plan.ring_offset % kBulkCopyAlignment + plan.inbox_offset % kBulkCopyAlignment, 0);
}

TEST(Plans, CoverRandomProblemsOnceWithinTheDevicesLimits) {
  std::mt19937 random(1);
  const auto up_to = [&](int bits) {
    return static_cast<int64_t>(std::exp2(std::uniform_real_distribution<double>(0, bits)(random)));
  };
  for (int trial = 0; trial < 400; ++trial) {
    const DeviceInfo& device = trial % 4 == 0 ? kSlice : kH100;
    LinearShape shape =
        linear_shape(up_to(8), up_to(17), up_to(19), 16 << random() % 4, random() % 2 == 0);
    shape.norms = shape.streamable && shape.m <= kMaxBlockTokens && random() % 2 == 0;
    const std::vector plans = candidate_plans(shape, {}, device);
    ASSERT_FALSE(plans.empty());
    for (const LinearPlan& plan : plans) {
      expect_covers_once(plan, shape);
      expect_within_limits(plan, device);
      ASSERT_FALSE(HasFailure()) << "trial " << trial;
    }
  }
}

TEST(Plans, ExistUpToTheStatedLimits) {
  EXPECT_TRUE(plan_linear(linear_shape(1 << 30, kMaxWeightDim, kMaxWeightDim), {}, kH100));
  EXPECT_TRUE(plan_linear(linear_shape(16, 1 << 19, 4096, 16, false), {}, kH100));
  for (const int m : {1, 16, 64, 4096}) {
    EXPECT_TRUE(plan_linear(linear_shape(m, 1 << 16, 65536, 16, false), {.num_parts = 1}, kH100));
  }
  EXPECT_FALSE(plan_linear(linear_shape(1, kMaxWeightDim, 4096, 128, false), {}, kH100));
}

TEST(Plans, SplitOnlyAsAsked) {
  for (const int parts : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 32, 64}) {
    for (const int m : {1, 16, 100}) {
      const auto plan = plan_linear(linear_shape(m, 4096, 4096), {.num_parts = parts}, kH100);
      EXPECT_EQ(plan.value_or(LinearPlan{}).num_parts, parts);
    }
  }
  EXPECT_FALSE(plan_linear(linear_shape(1, 4096, 4096), {.num_parts = 17}, kH100));
}

TEST(Plans, SplitWhenRowsAloneWouldLeaveWarpsIdle) {
  EXPECT_GE(plan_linear(linear_shape(1, 8192, 1024), {}, kH100).value().num_parts, 8);
  EXPECT_LE(plan_linear(linear_shape(1, 4096, 32768), {}, kH100).value().num_parts, 2);
}

TEST(Divisor, IsExactInItsRange) {
  constexpr int kMost = std::numeric_limits<int>::max();
  std::mt19937 random(1);
  for (int trial = 0; trial < 100'000; ++trial) {
    const int divisor = std::max(static_cast<int>(random() >> (1 + trial % 31)), 1);
    const int multiple = kMost / divisor * divisor;
    for (const int value : {0, divisor - 1, divisor, multiple - 1, multiple, kMost}) {
      ASSERT_EQ(Divisor(divisor).divide(value), value / divisor);
    }
  }
}

}  // namespace
}  // namespace onchip::cuda
