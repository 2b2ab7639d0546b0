// The Tenstorrent planners, checked by walking their plans with the code that the kernels walk by.
#include <gmock/gmock.h>
#include <onchip/onchip.h>

#include <random>
#include <set>
#include <vector>

#include "core/scores.h"
#include "tenstorrent/kernels/linear_job.h"
#include "tenstorrent/plan/linear_plan.h"
#include "tenstorrent/plan/scores_plan.h"
#include "tenstorrent/plan/traffic.h"
#include "tenstorrent/tiles.h"

namespace onchip::tenstorrent {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

class TenstorrentPlan : public ::testing::Test {
 protected:
  int32_t up_to(int32_t most) { return std::uniform_int_distribution(1, most)(random_); }

  Chip any_chip() { return {up_to(13), up_to(10), 330'000 + up_to(up_to(1'100'000))}; }

  ScoresShape any_shape() {
    return {.num_heads = up_to(up_to(20)),
            .num_queries = up_to(up_to(3000)),
            .num_keys = up_to(up_to(9000)),
            .head_dim = up_to(3) == 1 ? 0 : up_to(256),
            .masked = up_to(2) == 1};
  }

  static Job job_of(const Plan& plan, const Chip& chip) {
    EXPECT_LE(plan.grid_cols(), chip.cols);
    EXPECT_LE(plan.grid_rows(), chip.rows);
    EXPECT_LE(plan.l1_bytes(), chip.l1_bytes);
    // A core with no key tile would never fill its outbox.
    EXPECT_LE(plan.split.team_cols, plan.split.num_key_tiles);
    Job job{};
    job.split = plan.split;
    return job;
  }

  template <class Visit>
  static void for_each_band(const Plan& plan, const Job& job, Visit visit) {
    for (int32_t y = 0; y < plan.grid_rows(); ++y) {
      for (int32_t x = 0; x < plan.grid_cols(); ++x) {
        const Core core(job, x, y);
        core.for_each_band([&](QueryBand band) {
          EXPECT_LE(band.strips.size(), plan.ring_tiles[kOutboxRing]);
          visit(core, band);
        });
      }
    }
  }

  template <class Visit>
  static void for_each_tile(const Core& core, QueryBand band, Visit visit) {
    core.for_each_batch([&](Range batch) {
      for (int32_t strip = band.strips.begin; strip < band.strips.end; ++strip) {
        for (int32_t tile = batch.begin; tile < batch.end; ++tile) visit(strip, batch, tile);
      }
    });
  }

 private:
  std::mt19937 random_{1};
};

TEST_F(TenstorrentPlan, CoversEveryScoreOnceAndHoldsWhatItSays) {
  std::set<std::pair<bool, bool>> routes;
  for (int trial = 0; trial < 400; ++trial) {
    const Chip chip = any_chip();
    const Plan plan = plan_scores(any_shape(), chip).value();
    const Split& split = plan.split;
    routes.emplace(split.holds != 0, plan.num_bands() > 1);
    std::vector<int> visits(int64_t{split.num_heads} * split.num_strips * split.num_key_tiles);
    for_each_band(plan, job_of(plan, chip), [&](const Core& core, QueryBand band) {
      int32_t num_tiles = 0;
      int32_t num_batches = 0;
      for_each_tile(core, band, [&](int32_t strip, Range batch, int32_t tile) {
        ++visits.at(core.page_of(band.head, strip, tile));
        ++num_tiles;
        num_batches += static_cast<int>(tile == batch.begin);
      });
      EXPECT_LE(split.holds * num_tiles, plan.ring_tiles[kWeightRing]);
      EXPECT_LE(split.holds * num_batches, plan.ring_tiles[kHistoryRing]);
    });
    ASSERT_THAT(visits, Each(1)) << trial;
  }
  EXPECT_GE(routes.size(), 3);
}

TEST_F(TenstorrentPlan, CountsTheBytesThatCoresMove) {
  for (int trial = 0; trial < 400; ++trial) {
    const Chip chip = any_chip();
    const Plan plan = plan_scores(any_shape(), chip).value();
    const Split& split = plan.split;
    Traffic walked;
    const auto move = [&](int64_t num_bytes, bool touches_dram) {
      walked.noc_bytes += num_bytes;
      if (touches_dram) walked.dram_bytes += num_bytes;
    };
    const int64_t token_bytes = int64_t{split.dim_tiles} * kTileBytes;
    const int64_t sweeps = split.holds != 0 ? 1 : 2;
    for_each_band(plan, job_of(plan, chip), [&](const Core& core, QueryBand band) {
      move(band.strips.size() * token_bytes, core.col == 0);
      move(int64_t{band.strips.size()} * (split.team_cols - 1) * kStatsBytes, false);
      core.for_each_batch([&](Range batch) {
        const int64_t score_bytes = int64_t{band.strips.size()} * batch.size() * kTileBytes;
        move(sweeps * batch.size() * token_bytes, core.row == 0);
        move(score_bytes * (split.dim_tiles == 0 ? sweeps + 1 : 1), true);
      });
    });
    ASSERT_EQ(traffic_of(plan).dram_bytes, walked.dram_bytes) << trial;
    ASSERT_EQ(traffic_of(plan).noc_bytes, walked.noc_bytes) << trial;
  }
}

TEST_F(TenstorrentPlan, SkipsOnlyTilesThatNoQuerySees) {
  for (int trial = 0; trial < 400; ++trial) {
    const Chip chip = any_chip();
    const ScoresShape shape{.num_queries = int64_t{kTileSide} * up_to(20), .num_keys = up_to(900)};
    const ScoreOptions options{.causal = static_cast<Causal>(up_to(3) - 1),
                               .window = int64_t{up_to(2) - 1} * up_to(300)};
    const Band rule(options, shape.num_queries, shape.num_keys);
    const Plan plan = plan_scores(shape, chip).value();
    Job job = job_of(plan, chip);
    job.num_keys = static_cast<int32_t>(shape.num_keys);
    job.first_begin = static_cast<int32_t>(rule.any_keys_of({0, 1}).begin);
    job.first_end = static_cast<int32_t>(rule.any_keys_of({0, 1}).end);
    for_each_band(plan, job, [&](const Core& core, QueryBand band) {
      for_each_tile(core, band, [&](int32_t strip, Range batch, int32_t tile) {
        const int64_t key = int64_t{core.tile_in_strip(tile)} * kTileSide;
        bool seen = false;
        for (int64_t i = 0; i < kTileSide; ++i) {
          const KeyRange keys = rule.keys_of(int64_t{core.strip_in_head(strip)} * kTileSide + i);
          seen |= keys.begin < keys.end && keys.meets({key, key + kTileSide});
        }
        const Range visible = core.visible(strip, batch);
        EXPECT_GE(visible.size(), 0);
        EXPECT_EQ(tile >= visible.begin && tile < visible.end, seen) << trial;
      });
    });
  }
}

TEST_F(TenstorrentPlan, HoldsThePapersSizesAndStreamsBeyond) {
  for (const Chip& chip : {kGrayskull, kWormhole, kBlackhole}) {
    const auto plan_of = [&](int64_t tokens) {
      return *plan_scores({1, tokens, tokens, 128}, chip);
    };
    const Capacity longest = capacity_of(chip, 128);
    EXPECT_GE(longest.at_once, 4096);
    EXPECT_EQ(plan_of(4096).grid_cols() * plan_of(4096).grid_rows(), chip.cols * chip.rows);
    EXPECT_EQ(plan_of(longest.at_once).num_bands(), 1);
    EXPECT_EQ(plan_of(longest.at_once + 1).num_bands(), 2);
    EXPECT_EQ(plan_of(longest.in_bands).split.holds, 1);
    EXPECT_EQ(plan_of(longest.in_bands + 1).split.holds, 0);
    const Chip one_core{1, 1, chip.l1_bytes};
    EXPECT_EQ(plan_scores(softmax_shape(32, 8192), one_core)->split.holds, 1);
    EXPECT_EQ(plan_scores(softmax_shape(32, 32768), one_core)->split.holds, 0);
  }
  EXPECT_EQ(plan_scores(softmax_shape(8192, 8192), kWormhole)->split.team_cols, 1);
  EXPECT_FALSE(plan_scores(softmax_shape(1, 1), {8, 8, 4096}));
}

TEST_F(TenstorrentPlan, LinearMultipliesEveryBlockAndSumsEveryTileOnce) {
  for (int trial = 0; trial < 400; ++trial) {
    const Chip chip = any_chip();
    const LinearShape shape{up_to(100), up_to(up_to(20000)), up_to(40)};
    const int32_t split_k = up_to(chip.cols + 1) - 1;
    const Plan plan = plan_linear(shape, split_k, chip).value();
    EXPECT_EQ(plan.split.team_cols,
              split_k != 0 ? std::min(split_k, shape.num_blocks)
                           : plan_linear({1, shape.n, shape.num_blocks}, 0, chip)->split.team_cols);
    Job job = job_of(plan, chip);
    job.num_output_tiles = tiles_of(shape.n);
    std::vector<int> sums(int64_t{tiles_of(shape.m)} * job.num_output_tiles);
    std::vector<int> products(sums.size() * shape.num_blocks);
    for_each_band(plan, job, [&](const Core& core, QueryBand band) {
      const int32_t first = band.head / plan.split.heads_per_key_head * job.num_output_tiles;
      for_each_own_sum(core, band, [&](int32_t strip) {
        ++sums.at(first + output_tile_of(core, band.head, strip));
      });
      for_each_tile(core, band, [&](int32_t strip, Range /*batch*/, int32_t block) {
        const int32_t tile = output_tile_of(core, band.head, strip);
        if (tile >= job.num_output_tiles) return;
        ++products.at((first + tile) * shape.num_blocks + core.tile_in_strip(block));
      });
    });
    ASSERT_THAT(sums, Each(1)) << trial;
    ASSERT_THAT(products, Each(1)) << trial;
  }
}

TEST_F(TenstorrentPlan, LinearSplitsOnlyWhenCoresWouldIdle) {
  EXPECT_EQ(plan_linear({1, 256, 32}, 0, kWormhole)->split.team_cols, 8);
  EXPECT_EQ(plan_linear({1, 4096, 32}, 0, kWormhole)->split.team_cols, 1);
}

TEST(TenstorrentTiling, IsABijection) {
  for (const bool transposed : {false, true}) {
    const Tiling tiling{
        .num_matrices = 4, .rows = 24, .cols = 96, .pitch = 24, .transposed = transposed};
    std::vector<int> visits(tiling.num_tiles() * kTileSide * kTileSide);
    for (int64_t row = 0; row < tiling.num_matrices * tiling.rows; ++row) {
      for (int64_t col = 0; col < tiling.cols; ++col) {
        ++visits.at(tiling.index_of(row / tiling.rows, row % tiling.rows, col));
      }
    }
    EXPECT_THAT(visits, Each(1));
  }
}

TEST(TenstorrentCApi, RefusesKeyScoresByName) {
  std::array<uint16_t, 8> tokens{};
  float score = -1;
  const onchip_score_options options{};
  const std::array<int64_t, 4> shape{1, 1, 1, 8};
  const onchip_device device{ONCHIP_TENSTORRENT, 0};
  const onchip_tensor q =
      onchip_tensor_view(tokens.data(), ONCHIP_BFLOAT16, device, 4, shape.data());
  const onchip_tensor out = onchip_tensor_view(&score, ONCHIP_FLOAT32, device, 3, shape.data());
  EXPECT_EQ(onchip_attention_key_scores(&q, &q, nullptr, &out, ONCHIP_SUM, &options, nullptr),
            ONCHIP_UNSUPPORTED);
  EXPECT_THAT(onchip_last_error(), HasSubstr("tenstorrent does not offer attention_key_scores"));
  EXPECT_EQ(score, -1);
}

}  // namespace
}  // namespace onchip::tenstorrent
