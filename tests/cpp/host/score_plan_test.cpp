// Plans for softmax and probabilities cover their problem exactly once, within the device's limits.
#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <random>

#include "core/math.h"
#include "cuda/layout/row_map.h"
#include "cuda/plan/probs_plan.h"
#include "cuda/plan/softmax_plan.h"
#include "support/devices.h"

namespace onchip::cuda {
namespace {

TEST(SoftmaxPlans, HoldEveryColumnOfEveryRow) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const DeviceInfo& device = trial % 4 == 0 ? kSlice : kH100;
    const SoftmaxShape shape = any_softmax_shape(random);
    const std::vector plans = candidate_plans(shape, device);
    ASSERT_FALSE(plans.empty()) << shape.cols;
    for (const SoftmaxPlan& plan : plans) {
      const int run = plan.tile.run_length(shape.element_bytes);
      const int64_t chunk = int64_t{plan.num_members()} * plan.tile.num_values;
      ASSERT_GE(chunk * plan.num_chunks, shape.cols / run * run);
      ASSERT_TRUE(plan.num_chunks == 1 || plan.tile.streams);
      if (shape.order == RowOrder::kUnaligned) {
        ASSERT_GE(plan.num_members() * plan.tile.num_edges, 2 * (run - 1));
      }
      ASSERT_EQ(plan.num_clusters, ceil_div(shape.rows, plan.cluster_rows()));
      ASSERT_LE(plan.num_warps * kWarpSize * plan.tile.registers, 1 << 16);
      ASSERT_LE(plan.shared_bytes, device.block_shared_bytes);
      ASSERT_GT(device.max_clusters[plan.cluster_size], 0);
    }
  }
}

TEST(SoftmaxPlans, ReadARowOnceWhileAClusterCanHoldIt) {
  for (const int cols : {8, 4096, 128256, 262144}) {
    for (const int rows : {1, 64, 4096}) {
      EXPECT_EQ(plan_softmax({.rows = rows, .cols = cols, .element_bytes = 2}, kH100).num_chunks,
                1);
    }
  }
}

TEST(RowMap, VisitsEveryRowOnce) {
  const Tensor y = host_tensor(nullptr, DType::kFloat32, {3, 1, 4, 5, 7});
  Tensor mask = y;
  mask.strides = {35, 0, 0, 7, 1};
  const RowMap map({.x = y, .mask = mask, .y = y, .options = {.causal = Causal::kTopLeft}});
  ASSERT_EQ(map.num_rows(), 60);
  for (int64_t row = 0; row < 60; ++row) {
    EXPECT_EQ(map.place_of(row),
              (RowPlace{7 * row, 7 * row, row / 20 * 35 + row % 5 * 7, row % 5}));
  }
}

TEST(Band, JudgesTilesAsItsRowsDo) {
  std::mt19937 random(1);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  for (int trial = 0; trial < 20000; ++trial) {
    const int num_queries = below(12);
    const Band band({.causal = static_cast<Causal>(below(3)), .window = below(8)}, num_queries, 9);
    const Interval<int> queries{below(12), queries.begin + 1 + below(3)};
    const Interval<int> keys{below(9), keys.begin + 1 + below(3)};
    int count = 0;
    for (int query = queries.begin; query < std::min(queries.end, num_queries); ++query) {
      const Interval<int> seen = band.keys_of(query);
      count += std::max(std::min(seen.end, keys.end) - std::max(seen.begin, keys.begin), 0);
    }
    int transposed_count = 0;
    for (int key = keys.begin; key < std::min(keys.end, 9); ++key) {
      transposed_count += std::max(band.transposed().keys_of(key).within(queries).size(), 0);
    }
    ASSERT_EQ(transposed_count, count);
    ASSERT_TRUE(count == 0 || band.any_keys_of(queries).meets(keys));
    ASSERT_EQ(band.common_keys_of(queries).holds(keys),
              count == (queries.end - queries.begin) * (keys.end - keys.begin));
  }
}

// Walks the schedule as the kernel does.
void expect_covers(const ProbsPlan& plan, const ProbsShape& shape, const Band<int>& band) {
  const ScoreSchedule& schedule = plan.schedule;
  std::map<std::array<int, 3>, int> visits;
  for (int block = 0; block < schedule.num_clusters * schedule.num_ranks; ++block) {
    const int rank = block % schedule.num_ranks;
    ScoreRounds rounds(schedule, plan.kernel.streams, block / schedule.num_ranks);
    while (rounds.next()) {
      const Interval<int> items = rounds.items();
      const Interval<int> steps =
          plan.kernel.streams ? schedule.steps_of(items, band, rank) : Interval<int>{0, 1};
      for (int index = items.begin; index < items.end; ++index) {
        const ScoreItem item = schedule.item(index);
        ASSERT_EQ(item.head / shape.group_heads,
                  schedule.item(items.begin).head / shape.group_heads);
        const Interval<int> keys = band.any_keys_of(item.queries());
        for (int step = 0; step < schedule.steps_before(rank, schedule.key_tiles); ++step) {
          const int first_key = schedule.first_key(rank, step);
          ++visits[{item.head, item.first_query, first_key}];
          const bool needed = keys.meets({first_key, first_key + plan.kernel.keys});
          ASSERT_TRUE(!needed || (step >= steps.begin && step < steps.end));
        }
      }
    }
  }
  ASSERT_EQ(visits.size(), size_t{1} * shape.num_heads * schedule.query_tiles * schedule.key_tiles);
  for (const auto& [tile, count] : visits) ASSERT_EQ(count, 1);
}

TEST(ProbsPlans, VisitEveryTileOnceAndLoadWhatIsVisible) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const DeviceInfo& device = trial % 4 == 0 ? kSlice : kH100;
    const int group_heads = any_size(random, 4);
    const ProbsShape shape{.pass = static_cast<Pass>(random() % 4),
                           .num_heads = group_heads * any_size(random, 6),
                           .group_heads = group_heads,
                           .num_queries = any_size(random, 1500),
                           .num_keys = any_size(random, 6000),
                           .head_dim = 8 * any_size(random, 33),
                           .general = random() % 2 == 0};
    const ScoreOptions options{.causal = static_cast<Causal>(random() % 3),
                               .window = random() % 2 == 0 ? 0 : any_size(random, 1000)};
    for (const ProbsPlan& plan : candidate_plans(shape, device)) {
      ASSERT_LE(plan.shared_bytes, device.block_shared_bytes);
      ASSERT_GT(device.max_clusters[plan.cluster_size], 0);
      if (random() % 8 != 0) continue;
      const Band band(options, shape.num_queries, shape.num_keys);
      expect_covers(plan, as_run_by(plan.kernel, shape),
                    plan.kernel.transposes() ? band.transposed() : band);
    }
    for (const ProbsPlan& plan : plan_probs(shape, device)) ASSERT_GT(plan.shared_bytes, 0);
  }
}

}  // namespace
}  // namespace onchip::cuda
