#include "cuda/plan/portable_linear_plan.h"

#include <gtest/gtest.h>

#include <random>

#include "cuda/layout/runs.h"
#include "support/devices.h"

namespace onchip::cuda {
namespace {

constexpr DeviceInfo portable_gpu(int num_sms, int shared_kb, double bytes_per_us) {
  return {.portable = true,
          .num_sms = num_sms,
          .block_shared_bytes = shared_kb << 10,
          .sm_shared_bytes = (shared_kb + 1) << 10,
          .reserved_shared_bytes = 1 << 10,
          .bytes_per_us = bytes_per_us};
}

// An A100, a slice of one, an RTX 4090, a B200, and a lone SM.
constexpr std::array kDevices = {portable_gpu(108, 163, 2.04e6), portable_gpu(14, 163, 2.5e5),
                                 portable_gpu(128, 99, 1.01e6), portable_gpu(148, 227, 8e6),
                                 portable_gpu(1, 99, 1e4)};

// The ranges that are not empty follow each other from 0 to `total`.
template <class RangeOf>
bool is_partition(int total, int count, RangeOf range_of) {
  int next = 0;
  for (int index = 0; index < count; ++index) {
    const Range range = range_of(index);
    if (range.size <= 0) continue;
    if (range.begin != next) return false;
    next += range.size;
  }
  return next == total;
}

void expect_covers_once(const PortableLinearPlan& plan, const LinearShape& shape) {
  const auto m = static_cast<int>(shape.m);
  const int band = plan.band_blocks;
  EXPECT_TRUE(is_partition(shape.num_tiles, plan.num_columns,
                           [&](int column) { return plan.tiles_of(column); }));
  EXPECT_TRUE(is_partition(m, plan.num_bands(m) * band,
                           [&](int row) { return plan.tokens_of(row / band, row % band, m); }));
  EXPECT_GE(plan.team_warps * plan.tile.row_tiles, plan.block_tiles);
  EXPECT_LE(plan.tokens, plan.tile.tokens());
  EXPECT_GE(plan.num_turns * plan.split.teams, shape.num_units);
  EXPECT_GE(plan.round_turns * plan.split.rounds, plan.num_turns);
}

void expect_x_has_room(const PortableLinearPlan& plan, const LinearShape& shape,
                       const DeviceInfo& device) {
  EXPECT_EQ(plan.x_source == XSource::kInPlace, shape.streamable);
  if (plan.x_source == XSource::kScratch) {
    EXPECT_LE(shape.num_units * kUnitRowBytes, device.block_shared_bytes);
  }
  if (plan.x_source != XSource::kScattered) {
    EXPECT_GE(plan.x_bytes, plan.tokens * kUnitRowBytes);
    return;
  }
  EXPECT_EQ(plan.tile.token_tiles, 1);
  EXPECT_GT(plan.window_turns, 0);
  EXPECT_GE(plan.window_pitch, plan.window_turns * plan.split.teams * kUnitRowBytes);
  EXPECT_GE(plan.ring_offset, plan.tokens * plan.window_pitch);
}

void expect_within_limits(const PortableLinearPlan& plan, const LinearShape& shape,
                          const DeviceInfo& device) {
  constexpr int kNamedBarriers = 15;
  EXPECT_TRUE(plan.sm_blocks == 1 || device.block_shared_bytes > 99 << 10);  // too few for two
  EXPECT_GE(plan.team_warps, plan.tile.min_team_warps());
  EXPECT_TRUE(plan.tile.serves(shape.run_length));
  EXPECT_LE(plan.sm_blocks * plan.num_warps(), plan.tile.max_warps());
  EXPECT_TRUE(plan.team_warps == 1 || plan.split.teams <= kNamedBarriers);
  EXPECT_TRUE(kMinPortableStages <= plan.num_stages && plan.num_stages <= kMaxPortableStages);
  EXPECT_GE(plan.team_bytes,
            plan.x_bytes + plan.team_warps * plan.tile.row_tiles * shape.record_bytes);
  EXPECT_EQ((plan.ring_offset | plan.team_bytes | plan.inbox_offset) % kChunkBytes, 0);
  const int ring_end = plan.ring_offset + plan.num_stages * plan.split.teams * plan.team_bytes;
  EXPECT_LE(ring_end, plan.split.rounds > 1 ? plan.inbox_offset : plan.shared_bytes);
  EXPECT_LE(plan.inbox_offset + plan.inbox_bytes(), plan.shared_bytes);
  EXPECT_LE(plan.shared_bytes,
            std::min(device.block_shared_bytes, device.shared_bytes_for(plan.sm_blocks)));
}

LinearShape random_shape(std::mt19937& random) {
  const auto up_to = [&](int bits) {
    return static_cast<int64_t>(random() % (uint64_t{1} << (1 + random() % bits)));
  };
  const int64_t m = 1 + up_to(11);
  const int64_t k = up_to(19);
  const int64_t n = 1 + up_to(15);
  const int run_length = kRunLengths[random() % kRunLengths.size()];
  return linear_shape(m, k, n, run_length, k > 0 && random() % 2 == 0);
}

TEST(PortableLinearPlan, EveryCandidateCoversTheProblemWithinTheLimits) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200 && !HasFailure(); ++trial) {
    const LinearShape shape = random_shape(random);
    const DeviceInfo& device = kDevices[trial % kDevices.size()];
    SCOPED_TRACE(trial);
    for (const int num_parts : {0, 1 + trial % 16, 64}) {
      const PortableLimits limits{.num_parts = num_parts, .has_scratch = trial % 3 != 0};
      const auto plans = candidate_portable_plans(shape, limits, device);
      EXPECT_FALSE(plans.empty());
      for (const PortableLinearPlan& plan : plans) {
        EXPECT_TRUE(num_parts == 0 || plan.split.num_parts() == num_parts);
        EXPECT_TRUE(limits.has_scratch || plan.x_source != XSource::kScratch);
        expect_covers_once(plan, shape);
        expect_x_has_room(plan, shape, device);
        expect_within_limits(plan, shape, device);
      }
    }
  }
}

TEST(PortableLinearPlan, TheInvariantSplitServesEveryBatchWithoutScratch) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 300; ++trial) {
    const LinearShape shape = random_shape(random);
    const DeviceInfo& device = kDevices[trial % kDevices.size()];
    for (const int num_parts : {0, 1 + trial % 16, 64}) {
      const auto model = plan_portable_linear(invariant_shape(shape), {num_parts}, device);
      ASSERT_TRUE(model) << trial;
      const PortableLimits limits{model->split.num_parts(), model->split.teams, false};
      const auto plan = plan_portable_linear(shape, limits, device);
      ASSERT_TRUE(plan) << trial;
      EXPECT_EQ(plan->split.teams, model->split.teams);
      EXPECT_EQ(plan->split.rounds, model->split.rounds);
    }
  }
}

TEST(PortableLinearPlan, RefusesTheSplitsThatHopperDoes) {
  for (const int num_parts : {17, 48, 128, 1 << 30}) {
    EXPECT_FALSE(plan_portable_linear(linear_shape(1, 4096, 4096), {num_parts}, kDevices[0]));
  }
}

TEST(PortableLinearPlan, FewTokensOccupyMostSms) {
  for (const DeviceInfo& device : kDevices) {
    for (const int64_t n : {4096, 6144, 28672}) {
      const auto plan = plan_portable_linear(linear_shape(1, 8192, n), {}, device);
      EXPECT_GE(2 * plan->num_columns, device.num_sms) << n;
    }
  }
}

}  // namespace
}  // namespace onchip::cuda
