// Rows of any length. Each team keeps its queries while the keys stream by: once for the rows'
// maxima and sums, and again for the probabilities.
#pragma once

#include "cuda/probs/store.cuh"
#include "cuda/probs/team.cuh"

namespace onchip::cuda {

// Calls `use(tile, step)` for each step that the team's item sees, if it has one.
template <class Team, class Meanwhile, class Use>
__device__ void sweep(Team& team, Interval<int> steps, bool has_item, Meanwhile meanwhile,
                      Use use) {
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

// The first sweep: the stats of the item's whole rows.
template <class Team>
__device__ void gather_stats(Team& team, Interval<int> steps, bool has_item, float rate,
                             typename Team::Rows& rows) {
  using Tile = typename Team::Tile;
  typename Tile::Running running[kThreadRows];
  const auto add = [&](Tile& tile, int) { tile.add_to(running, rate); };
  const auto nothing = [] {};
  sweep(team, steps, has_item, nothing, add);
  for (int r = 0; r < kThreadRows; ++r) rows[r] = running[r].total();
  if (!has_item) return;
  Tile::Stats::merge_across(rows, TilePlace::quad(), rate);
  team.merge_over_cluster(rows);
}

template <class Team, class Writer>
__device__ void write_hidden(const Team& team, const ProbsBlock& block, Writer& writer) {
  const ScoreSchedule& schedule = block.p.plan.schedule;
  const int num_steps = schedule.steps_before(block.rank, schedule.key_tiles);
  if (team.sees(0) && team.sees(num_steps - 1)) return;
#pragma unroll 1
  for (int step = 0; step < num_steps; ++step) {
    if (!team.sees(step))
      writer.store_zeros(schedule.tile_keys, team.item().head, team.place(step));
  }
}

template <class Element, ProbsKernel kKernel>
__device__ void run_streamed(const ProbsParams& p, const ProbsBlock& block) {
  using Tile = typename Team<Element, kKernel>::Tile;
  constexpr bool kWrites = kKernel.pass == Pass::kProbs;
  Team<Element, kKernel> team(block);
  SpanWriter<Element> writer(block);
  for (ScoreRounds rounds = block.rounds(true); rounds.next();) {
    const Interval<int> steps = block.steps_of(rounds);
    const bool has_item = team.take_item(rounds);
    if (has_item) team.await_queries();
    typename Tile::Rows rows;
    gather_stats(team, steps, has_item, p.rule.rate, rows);

    const auto send = [&] { writer.send(); };
    const auto write = [&](Tile& tile, int step) {
      tile.normalize(rows, p.rule.rate);
      writer.store(tile.values, {1, 1}, team.item().head, team.place(step));
    };
    if constexpr (kWrites) sweep(team, steps, has_item, send, write);
    if (!has_item) continue;
    team.free_queries();
    if constexpr (kWrites) {
      send();
      write_hidden(team, block, writer);
    } else if (block.rank == 0) {
      save_stats(p, team.item().head, team.place(0), rows);
    }
  }
  team.finish();
  writer.finish();
}

}  // namespace onchip::cuda
