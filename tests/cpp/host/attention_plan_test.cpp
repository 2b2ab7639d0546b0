// Plans for whole attention give every row one item, within the limits of every kind of device.
#include "cuda/plan/attention_plan.h"

#include <gtest/gtest.h>

#include <set>

#include "support/devices.h"

namespace onchip::cuda {
namespace {

AttentionShape any_shape(std::mt19937& random) {
  const auto sequences = static_cast<Sequences>(random() % 3);
  return {.sequences = sequences,
          .num_sequences = any_size(random, 40),
          .key_heads = any_size(random, 9),
          .group_heads = any_size(random, 17),
          .num_queries = any_size(random, 600),
          .most_keys = any_size(random, 1e6) - 1,
          .key_dim = 8 * any_size(random, 33),
          .value_dim = 8 * any_size(random, 33),
          .causal = random() % 2 == 0,
          .general = random() % 4 == 0,
          .boxed_cache = random() % 4 != 0,
          .boxed_rows = random() % 4 != 0,
          .fused = sequences == Sequences::kPaged && random() % 2 == 0};
}

DeviceInfo any_device(std::mt19937& random) {
  return std::array{kH100, kSlice, any_portable_device(random)}[random() % 3];
}

void expect_visits_all(const ItemOrder& order, const AttentionShape& shape) {
  std::vector<bool> seen(order.num_items());
  for (int index = 0; index < order.num_items(); ++index) {
    const auto [lane, slot] = order.at(index);
    ASSERT_TRUE(0 <= lane && lane < shape.num_lanes() && 0 <= slot && slot < order.lane_slots());
    seen[lane * order.lane_slots() + slot] = true;
  }
  ASSERT_EQ(std::ranges::count(seen, false), 0);
}

TEST(ItemOrder, GivesEverySequenceRoomForItsItems) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 400; ++trial) {
    const AttentionShape shape = any_shape(random);
    const int unit_queries = trial % 2 == 0 ? 1 : kTileQueries;
    const int item_units = trial % 2 == 0 ? kMmaRows * any_size(random, 17) : any_size(random, 5);
    const ItemOrder order(shape, unit_queries, item_units, kH100);
    expect_visits_all(order, shape);
    const auto items_of = [&](int queries) {
      return ceil_div(ceil_div(queries, unit_queries) * shape.group_heads, item_units);
    };
    if (shape.sequences != Sequences::kPacked) {
      ASSERT_EQ(order.lane_slots(), items_of(shape.num_queries));
      continue;
    }
    for (int index = 0, offset = 0; index < shape.num_sequences; ++index) {
      const bool is_rest = index + 1 == shape.num_sequences;
      const int left = shape.num_queries - offset;
      const int count = is_rest ? left : any_size(random, left + 2) - 1;
      const int end = is_rest ? order.lane_slots() : order.first_slot(index + 1, offset + count);
      ASSERT_LE(order.first_slot(index, offset) + items_of(count), end);
      offset += count;
    }
  }
}

void expect_fits(const DecodePlan& plan, const AttentionShape& shape, const DeviceInfo& device) {
  ASSERT_LE(plan.shared_bytes, device.block_shared_bytes);
  ASSERT_LE(plan.num_warps(), kMaxDecodeWarps);
  ASSERT_TRUE(plan.copies_boxes ? !device.portable : plan.num_stages == kRowRingStages);
  ASSERT_GE(plan.ring_bytes, plan.kernel.warp_rows * 4 * (kCellColumns + plan.kernel.dim));
  ASSERT_GE(plan.cluster_size << plan.slice_shift, plan.item_cells);
  ASSERT_GT(device.max_clusters[plan.cluster_size], 0);
  ASSERT_TRUE(plan.takes_ranges || plan.num_blocks == plan.order.num_items() * plan.cluster_size);
  const AttentionShape known{.group_heads = shape.group_heads,
                             .num_queries = shape.num_queries,
                             .key_dim = shape.key_dim,
                             .value_dim = shape.value_dim};
  ASSERT_LE(plan.scratch_bytes(), decode_scratch_bytes(known, device));
}

void expect_fits(const PrefillPlan& plan, const AttentionShape& shape, const DeviceInfo& device) {
  ASSERT_FALSE(device.portable || shape.sequences == Sequences::kPaged);
  ASSERT_LE(plan.kernel.shared_bytes(), device.block_shared_bytes);
  std::set<unsigned> items;
  for (int block = 0; block < plan.num_blocks; ++block) {
    for (int round = 0; plan.item_of(block, round) < plan.order.num_items(); ++round)
      ASSERT_TRUE(items.insert(plan.item_of(block, round)).second);
  }
  ASSERT_EQ(std::ssize(items), plan.order.num_items());
}

TEST(PlanAttention, EveryCandidateFitsItsDevice) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 1000; ++trial) {
    const AttentionShape shape = any_shape(random);
    const DeviceInfo device = any_device(random);
    const std::vector<AttentionPlan> plans = candidate_plans(shape, device);
    ASSERT_FALSE(plans.empty()) << "trial " << trial;
    for (const AttentionPlan& plan : plans) {
      std::visit([&](const auto& each) { expect_fits(each, shape, device); }, plan);
      ASSERT_TRUE(std::isfinite(estimate_us(plan, shape, device))) << "trial " << trial;
    }
  }
}

TEST(PlanAttention, SplitsTheKeysAsTheProblemNeeds) {
  const auto plan = [](Sequences sequences, int batch, int key_heads, int queries, int keys) {
    return plan_attention(
        {sequences, batch, key_heads, 4, queries, keys, 128, 128, true, false, true, true}, kH100);
  };
  EXPECT_GT(std::get<DecodePlan>(plan(Sequences::kPaged, 1, 8, 1, 2048)).cluster_size, 1);
  EXPECT_TRUE(std::get<DecodePlan>(plan(Sequences::kPaged, 1, 1, 1, 100000)).takes_ranges);
  EXPECT_TRUE(std::get<DecodePlan>(plan(Sequences::kPaged, 64, 8, 1, 65536)).takes_ranges);
  EXPECT_TRUE(std::holds_alternative<PrefillPlan>(plan(Sequences::kDense, 1, 8, 512, 512)));
  EXPECT_TRUE(std::holds_alternative<PrefillPlan>(plan(Sequences::kPacked, 1025, 8, 8192, 8192)));
}

}  // namespace
}  // namespace onchip::cuda
