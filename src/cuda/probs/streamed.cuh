// Rows of any length. Each team keeps its queries while the keys stream by: once for the rows'
// maxima and sums, and again for the probabilities.
#pragma once

#include "cuda/probs/store.cuh"
#include "cuda/probs/team.cuh"

namespace onchip::cuda {

// Calls `use(tile, step)` for each step that the team's item sees, if it has one.
template <class Team, class Meanwhile, class Use>
__device__ void sweep(Team& team, Interval<int> steps, bool has_item, Meanwhile meanwhile, Use use) {
#pragma unroll 1
  for (int step = steps.begin; step < steps.end; ++step) {
    team.await_keys();
    if (has_item && team.sees(step)) {
      typename Team::Tile tile;
      team.score(tile, step, meanwhile);
      team.free_keys();
      use(tile, step);
    } else {
      team.skip_turn();
      team.free_keys();
    }
  }
}

template <class Element, ProbsKernel kKernel>
__device__ void run_streamed(const ProbsParams& p, const ProbsBlock& block) {
  using Tile = typename Team<Element, kKernel>::Tile;
  const float rate = p.rule.rate;
  Team<Element, kKernel> team(block);
  SpanWriter<Element> writer(block);
  for (ScoreRounds rounds = block.rounds(true); rounds.next();) {
    const Interval<int> steps = block.steps_of(rounds);
    const bool has_item = team.take_item(rounds);
    if (has_item) team.await_queries();

    RunningStats<kKernel.general> running[kThreadRows];
    sweep(team, steps, has_item, [] {}, [&](Tile& tile, int) {
      if (tile.try_to_add(running, rate)) return;
      typename Tile::Rows part;
      tile.find_peaks(part);
      tile.weigh(part, rate);
      for (int r = 0; r < kThreadRows; ++r) running[r].add(part[r], rate);
    });
    typename Tile::Rows rows = {running[0].total(), running[1].total()};
    if (has_item) {
      Tile::Stats::merge_across(rows, TilePlace::quad(), rate);
      team.merge_over_cluster(rows);
    }

    if constexpr (kKernel.pass == Pass::kProbs) {
      sweep(team, steps, has_item, [&] { writer.send(); }, [&](Tile& tile, int step) {
        tile.normalize(rows, rate);
        writer.store(tile.values, {1, 1}, team.item().head, team.place(step));
      });
    }
    if (!has_item) continue;
    team.free_queries();

    if constexpr (kKernel.pass == Pass::kProbs) {
      writer.send();
      const int num_steps = p.plan.schedule.steps_before(block.rank, p.plan.schedule.key_tiles);
      const bool sees_all = team.sees(0) && team.sees(num_steps - 1);
#pragma unroll 1
      for (int step = 0; step < num_steps && !sees_all; ++step) {
        if (!team.sees(step)) writer.store_zeros(kKernel.keys, team.item().head, team.place(step));
      }
    } else if (block.rank == 0 && TilePlace::quad().member == 0) {
      for (int r = 0; r < kThreadRows; ++r) {
        const int query = team.place(0).query(r);
        if (query >= p.rule.band.num_queries()) break;
        *block.saved_stats(team.item().head, query) = {rows[r].peak, rows[r].sum, rows[r].bias};
      }
    }
  }
  writer.finish();
}

}  // namespace onchip::cuda
