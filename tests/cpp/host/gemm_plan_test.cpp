#include "cuda/plan/gemm_plan.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "cuda/plan/route.h"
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
  const TokenRows rows = TokenRows::of(static_cast<int>(shape.m), plan.tokens);
  const int num_rows = rows.count;
  ASSERT_TRUE(rows.tokens <= plan.tokens && int64_t{num_rows} * rows.tokens >= shape.m);
  const int num_strips = ceil_div(shape.num_tiles, kGroupWarps);
  std::vector<int> visits(static_cast<size_t>(num_rows) * num_strips);
  for (int index = 0; index < num_rows * plan.num_columns; ++index) {
    const Patch patch = plan.patch_at(rows, index);
    const int first_strip = patch.first_tile / kGroupWarps;
    ASSERT_EQ(patch.first_tile % kGroupWarps + patch.first_token % rows.tokens, 0);
    ASSERT_TRUE(0 < patch.num_strips && patch.num_strips <= plan.strips);
    ASSERT_TRUE(first_strip + patch.num_strips <= num_strips && patch.first_token < shape.m);
    for (int strip = first_strip; strip < first_strip + patch.num_strips; ++strip) {
      ++visits[patch.first_token / rows.tokens * num_strips + strip];
    }
  }
  EXPECT_EQ(std::ranges::count(visits, 1), std::ssize(visits));
  EXPECT_GE(plan.token_tiles * kTileTokens, std::min<int64_t>(shape.m, plan.tokens));
  expect_partition(shape.num_units, plan.cluster_size,
                   [&](int rank) { return plan.units_of(rank); });
  for (const int strips : {plan.strips - 1, plan.strips}) {
    expect_partition(strips * kGroupWarps * plan.token_tiles, plan.cluster_size,
                     [&](int rank) { return plan.fragments_of(rank, strips); });
  }
}

void expect_within_limits(const GemmPlan& plan, const LinearShape& shape,
                          const DeviceInfo& device) {
  EXPECT_GT(device.max_clusters[plan.cluster_size], 0);
  EXPECT_TRUE(2 <= plan.num_stages && plan.num_stages <= kMaxStages);
  EXPECT_EQ(plan.stage_bytes % kSwizzleBytes, 0);
  EXPECT_GE(plan.stage_bytes, plan.tile.x_bytes() + plan.strips * kGroupWarps * shape.record_bytes);
  EXPECT_TRUE(plan.groups <= plan.tile.max_groups &&
              plan.strips <= plan.groups * plan.tile.row_tiles);
  const int staged_bytes = plan.stages_y ? plan.strips * plan.tile.strip_bytes() : 0;
  const int inbox_bytes = plan.rank_fragments * plan.cluster_size * kFragmentBytes;
  const int ring_bytes = plan.num_stages * plan.stage_bytes;
  EXPECT_LE(kHeaderBytes + ring_bytes + staged_bytes, plan.shared_bytes);
  if (plan.cluster_size > 1) {
    EXPECT_LE(kHeaderBytes + (plan.inbox_reuses ? 0 : ring_bytes) + inbox_bytes, plan.shared_bytes);
  }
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
  const auto serves = [](const LinearShape& shape, int num_parts = 0) {
    return plan_route(shape, {.num_parts = num_parts}, kH100).gemm.has_value();
  };
  EXPECT_TRUE(serves(linear_shape(64, 4096, 28672)));
  EXPECT_TRUE(serves(linear_shape(1 << 30, kMaxWeightDim, kMaxWeightDim)));
  EXPECT_FALSE(serves(linear_shape(32, 8192, 2048, 16)));
  EXPECT_TRUE(serves(linear_shape(4096, 4096, 4096, 128, false)));
  EXPECT_FALSE(serves(linear_shape(4096, 1 << 17, 4096, 128, false)));
  EXPECT_FALSE(serves(linear_shape(4096, 4096, 4096), 16));
}

TEST(Routes, InvariantOnesExistForNoInputsAndForSmallClusters) {
  EXPECT_TRUE(plan_route(linear_shape(1, 0, 16, 128, false), {0, true}, kH100).small_batch);
  DeviceInfo device = kSlice;
  device.max_clusters = {0, 16, 8};
  EXPECT_TRUE(plan_route(linear_shape(16, 4096, 576), {8, true}, device).small_batch);
}

TEST(Routes, InvariantOnesAddInOneOrderForEveryBatchAndAlignment) {
  std::mt19937 random(2);
  const auto up_to = [&](int most) { return std::uniform_int_distribution(1, most)(random); };
  for (const int num_parts : {0, 0, 0, 0, 1, 3, 8, 16}) {
    const int k = up_to(30000);
    const int n = up_to(30000);
    const RouteOptions options{num_parts, true, up_to(3) == 1};
    std::set<std::pair<int, int>> splits;
    for (const int m : {1, 9, 17, 100, 1000}) {
      for (const bool streamable : {false, !options.mapped}) {
        const auto [gemm, small_batch] =
            plan_route(linear_shape(m, k, n, 128, streamable), options, kH100);
        ASSERT_TRUE(small_batch || (gemm && streamable));
        if (gemm) splits.emplace(gemm->cluster_size, gemm->shares_third ? 0 : 1);
        if (small_batch) splits.emplace(small_batch->cluster_size, small_batch->teams);
      }
    }
    EXPECT_EQ(splits.size(), 1) << k << " x " << n << ", " << num_parts << " parts";
  }
}

}  // namespace
}  // namespace onchip::cuda
