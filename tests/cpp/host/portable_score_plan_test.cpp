// Without clusters too, plans for softmax and probabilities cover their problem exactly once,
// within the limits of every kind of device.
#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <set>

#include "core/math.h"
#include "cuda/plan/portable_probs_plan.h"
#include "cuda/plan/softmax_plan.h"
#include "support/devices.h"

namespace onchip::cuda {
namespace {

void expect_holds(const SoftmaxPlan& plan, const SoftmaxShape& shape, const DeviceInfo& device) {
  const int run = plan.tile.run_length(shape.element_bytes);
  const int64_t num_members = int64_t{plan.num_members()} * plan.num_slices;
  ASSERT_GE(num_members * plan.tile.num_values * plan.num_chunks, shape.cols / run * run);
  ASSERT_TRUE(plan.num_chunks == 1 || plan.tile.streams);
  ASSERT_TRUE(shape.order != RowOrder::kUnaligned ||
              num_members * plan.tile.num_edges >= 2 * int64_t{run - 1});
  ASSERT_EQ(plan.cluster_size, 1);
  ASSERT_EQ(plan.num_clusters, ceil_div(shape.rows, plan.cluster_rows()));
  ASSERT_LE(plan.num_clusters * plan.num_slices, kMaxGridBlocks);
  ASSERT_LE(plan.num_warps * kWarpSize * plan.tile.registers, kSmRegisters);
  ASSERT_LE(plan.shared_bytes, device.block_shared_bytes);
  if (plan.num_slices == 1) return;
  ASSERT_TRUE(plan.tile.relays && shape.order <= RowOrder::kUnaligned);
  ASSERT_EQ(plan.num_members(), plan.num_warps * kWarpSize);
  ASSERT_LE(plan.num_slices, plan.num_members());
  ASSERT_LE(num_members * run + run - 1, shape.cols);
}

TEST(PortableSoftmaxPlans, HoldEveryColumnOfEveryRow) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const DeviceInfo device = any_portable_device(random);
    const SoftmaxShape shape = any_softmax_shape(random);
    const std::vector plans = candidate_plans(shape, device);
    ASSERT_FALSE(plans.empty()) << shape.cols;
    for (const SoftmaxPlan& plan : plans) expect_holds(plan, shape, device);
  }
}

// Walks a block as the kernel does, and counts the visible scores that it meets.
int64_t walk(const PortableProbsPlan& plan, const Band<int>& band, int cluster, int rank) {
  const ScoreSchedule& schedule = plan.schedule;
  const Interval<int> items{schedule.first_item(cluster), schedule.first_item(cluster + 1)};
  const ScoreItem first = schedule.item(items.begin);
  const auto keys_of = [&](int step) {
    return Interval<int>{schedule.first_key(rank, step),
                         schedule.first_key(rank, step) + kPortableTileKeys};
  };
  const bool keeps_keys = plan.pass == Pass::kFold;
  const Interval<int> steps =
      keeps_keys ? Interval<int>{0, 1} : schedule.steps_of(items, band, rank);
  const Interval<int> queries =
      keeps_keys ? queries_seeing(keys_of(0), band)
                 : Interval<int>{first.first_query, first.first_query + plan.block_queries()};
  int64_t num_pairs = 0;
  for (int query = queries.begin; query < std::min(queries.end, band.num_queries()); ++query) {
    for (int step = steps.begin; step < steps.end; ++step) {
      num_pairs += std::max(band.keys_of(query).within(keys_of(step)).size(), 0);
    }
  }
  return num_pairs;
}

// No two blocks have the same queries and keys, so equal counts mean that none is left out.
void expect_covers(const PortableProbsPlan& plan, const ProbsShape& shape, const Band<int>& band) {
  const ScoreSchedule& schedule = plan.schedule;
  int64_t head_pairs = 0;
  for (int query = 0; query < shape.num_queries; ++query) head_pairs += band.keys_of(query).size();
  std::vector<int64_t> met(shape.num_heads);
  std::set<std::pair<int, int>> starts;
  for (int cluster = 0; cluster < schedule.num_clusters; ++cluster) {
    const ScoreItem first = schedule.item(schedule.first_item(cluster));
    ASSERT_TRUE(starts.emplace(first.head, first.first_query / plan.block_queries()).second);
    for (int rank = 0; rank < schedule.num_ranks; ++rank) {
      met.at(first.head) += walk(plan, band, cluster, rank);
    }
  }
  const int head_clusters =
      plan.pass == Pass::kFold ? 1 : ceil_div(shape.num_queries, plan.block_queries());
  ASSERT_EQ(schedule.num_clusters, shape.num_heads * head_clusters);
  ASSERT_EQ(met, std::vector(shape.num_heads, head_pairs));
}

// Messages have 16 bytes, and start at the first aligned byte of their place in the result.
void expect_room_to_relay(const PortableProbsPlan& plan, const PortableProbsShape& shape) {
  const int num_ranks = plan.schedule.num_ranks;
  ASSERT_TRUE(shape.contiguous);
  ASSERT_LE(num_ranks, kMaxRelayRanks);
  if (plan.pass == Pass::kProbs) {
    const int last_keys = shape.num_keys - plan.schedule.first_key(num_ranks - 1, 0);
    ASSERT_LE(16 * num_ranks + 14, 2 * std::min(last_keys, kPortableTileKeys));
  } else {
    ASSERT_LE(16 * num_ranks * shape.num_queries + 12, 4 * shape.num_keys);
  }
}

TEST(PortableProbsPlans, MeetEveryVisibleScoreOnce) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 1000; ++trial) {
    const DeviceInfo device = any_portable_device(random);
    const int group_heads = any_size(random, 4);
    const PortableProbsShape shape{
        {.pass = std::array{Pass::kProbs, Pass::kStats, Pass::kFold}[random() % 3],
         .num_heads = group_heads * any_size(random, 4),
         .group_heads = group_heads,
         .num_queries = any_size(random, 1500),
         .num_keys = any_size(random, 6000),
         .head_dim = 8 * static_cast<int>(1 + random() % 32),
         .general = random() % 2 == 0},
        random() % 4 != 0};
    const ScoreOptions options{.causal = static_cast<Causal>(random() % 3),
                               .window = random() % 2 == 0 ? 0 : any_size(random, 1000)};
    const std::vector plans = candidate_plans(shape, device);
    ASSERT_FALSE(plans.empty()) << shape.head_dim;
    for (const PortableProbsPlan& plan : plans) {
      ASSERT_LE(plan.num_warps() * kWarpSize * plan.kernel.registers, kSmRegisters);
      ASSERT_LE(plan.shared_bytes, device.block_shared_bytes);
      if (plan.relays()) expect_room_to_relay(plan, shape);
      expect_covers(plan, shape, Band(options, shape.num_queries, shape.num_keys));
    }
  }
}

TEST(PortableProbsPlans, FitTheGridAtTheLimits) {
  std::mt19937 random(1);
  constexpr int kMost = 1'000'000'000;
  for (const auto& [heads, queries, keys] :
       {std::array{kMost, 64, 64}, {64, kMost, kMost}, {kMost / 30, 1, 1920}, {1, 0, kMost}}) {
    for (const Pass pass : {Pass::kProbs, Pass::kStatsAndFold}) {
      const PortableProbsShape shape{{.pass = pass,
                                      .num_heads = heads,
                                      .num_queries = queries,
                                      .num_keys = keys,
                                      .head_dim = kMaxHeadDim}};
      for (const PortableProbsPlan& plan :
           plan_portable_probs(shape, any_portable_device(random))) {
        EXPECT_GT(plan.schedule.num_clusters, 0);
        EXPECT_LE(int64_t{plan.schedule.num_clusters} * plan.schedule.num_ranks, kMaxGridBlocks);
      }
    }
  }
}

}  // namespace
}  // namespace onchip::cuda
