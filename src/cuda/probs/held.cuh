// Rows that fit in the cluster. Each rank keeps one tile of keys while the queries pass, and each
// score is computed once: it waits in its register for the row's maximum and sum.
#pragma once

#include "cuda/probs/fold.cuh"
#include "cuda/probs/store.cuh"
#include "cuda/probs/team.cuh"

namespace onchip::cuda {

// For each of the team's items, calls `use(score)`, where `score(tile, meanwhile)` fills a tile, or
// `hide()`. Calls `close(head)` after each round.
template <class Team, class Use, class Hide, class Close>
__device__ void for_each_held_tile(Team& team, const ProbsBlock& block, Use use, Hide hide,
                                   Close close) {
  for (ScoreRounds rounds = block.rounds(false); rounds.next();) {
    // The next keys can be on their way while the last item is finished.
    const auto free_keys_if_done = [&] {
      if (!team.has_more(rounds)) team.free_keys();
    };
    team.await_keys();
    free_keys_if_done();
    while (team.take_item(rounds)) {
      if (team.sees(0)) {
        use([&](typename Team::Tile& tile, auto meanwhile) {
          team.await_queries();
          team.score(tile, 0, meanwhile);
          team.free_queries();
          free_keys_if_done();
        });
      } else {
        team.skip_turn();
        free_keys_if_done();
        hide();
      }
    }
    close(block.p.plan.schedule.item(rounds.items().begin).head);
  }
  team.finish();
}

// Leaves weights in the tile, and the factors that make them probabilities.
template <class Team>
__device__ void weigh_held_tile(Team& team, typename Team::Tile& tile, float rate,
                                float (&factors)[kThreadRows]) {
  using Stats = typename Team::Tile::Stats;
  typename Team::Rows own;
  tile.find_peaks(own);
  Stats::share_peaks(own, TilePlace::quad());
  tile.weigh(own, rate);
  Stats::share_sums(own, TilePlace::quad());
  typename Team::Rows whole = {own[0], own[1]};
  team.merge_over_cluster(whole);
  for (int r = 0; r < kThreadRows; ++r) {
    factors[r] = own[r].factor_in(whole[r], rate) * whole[r].reciprocal();
  }
}

// The other ranks wait for a hidden tile's stats too.
template <class Team>
__device__ void send_empty_stats(Team& team) {
  typename Team::Rows none;
  team.merge_over_cluster(none);
}

template <class Element, ProbsKernel kKernel>
__device__ void write_held(const ProbsParams& p, const ProbsBlock& block) {
  Team<Element, kKernel> team(block);
  SpanWriter<Element> writer(block);
  const auto write = [&](auto score) {
    typename Team<Element, kKernel>::Tile tile;
    float factors[kThreadRows];
    score(tile, [&] { writer.send(); });
    weigh_held_tile(team, tile, p.rule.rate, factors);
    writer.store(tile.values, factors, team.item().head, team.place(0));
  };
  const auto hide = [&] {
    send_empty_stats(team);
    writer.store_zeros(kKernel.keys, team.item().head, team.place(0));
  };
  for_each_held_tile(team, block, write, hide, [](int) {});
  writer.finish();
}

// With Pass::kFold the rows' stats are known, and the ranks have nothing to exchange.
template <class Element, ProbsKernel kKernel, Reduce kReduce>
__device__ void fold_held(const ProbsParams& p, const ProbsBlock& block) {
  using Rows = typename Team<Element, kKernel>::Rows;
  Team<Element, kKernel> team(block);
  KeyFolder<ProbsBlock, kKernel.keys, kKernel.general, kReduce> folder(block);
  const auto fold = [&](auto score) {
    typename Team<Element, kKernel>::Tile tile;
    float factors[kThreadRows] = {1, 1};
    if constexpr (kKernel.pass == Pass::kStatsAndFold) {
      score(tile, [] {});
      weigh_held_tile(team, tile, p.rule.rate, factors);
    } else {
      Rows rows;
      for (int r = 0; r < kThreadRows; ++r) {
        rows[r] = load_stats<kKernel.general>(p, team.item().head, team.place(0).query(r));
      }
      score(tile, [] {});
      tile.normalize(rows, p.rule.rate);
    }
    folder.add(tile.values, factors);
  };
  const auto hide = [&] {
    if constexpr (kKernel.pass == Pass::kStatsAndFold) send_empty_stats(team);
  };
  for_each_held_tile(team, block, fold, hide, [&](int head) { folder.store({p, head}); });
}

}  // namespace onchip::cuda
