// A team's way through one round: tiles of scores from the loaded operands, and their rows' stats.
#pragma once

#include "cuda/device/score_tile.cuh"
#include "cuda/device/stats_inbox.cuh"
#include "cuda/probs/block.cuh"

namespace onchip::cuda {

template <class Element, ScoreTileKind kKind>
class Scorer {
 public:
  using Tile = ScoreTile<Element, kKind>;
  using Stats = RowStats<kKind.general>;
  using Rows = Stats[kThreadRows];

  __device__ explicit Scorer(const ProbsBlock& block) : p_(block.p), block_(block) {
    if (p_.plan.takes_turns && block.team() == p_.plan.schedule.teams - 1) pass_turn();
  }

  __device__ const ScoreItem& item() const { return item_; }
  __device__ Interval<int> steps() const { return steps_; }

  __device__ TilePlace place(int step) const {
    return {item_.first_query + block_.first_query(), block_.first_key(step),
            p_.plan.schedule.num_queries, block_.lane()};
  }

  __device__ void begin(const ScoreRounds& rounds) {
    item_ = rounds.item_of(block_.team());
    steps_ = rounds.steps();
    visits_left_ = rounds.num_visits(steps_);
    has_queries_ = rounds.needs_queries(item_, steps_);
    frees_keys_ = p_.plan.schedule.streams() || rounds.closes_job();
    ptx::wait_for_preceding_kernel();
    if (!has_queries_) return;
    block_.queries_ready(block_.team()).wait(query_parity_);
    query_parity_ ^= 1;
  }

  // For a team with no item in this round. The loader waits for it all the same.
  __device__ void pass_by() {
    while (visits_left_ > 0) {
      await_keys();
      if (p_.plan.takes_turns) pass_turn();
      end_visit();
    }
  }

  // Leaves the tile's weights against the stats in `held`. On a first visit those are merged into
  // `rows`; on a second, `rows` is complete and its peak serves.
  __device__ void exponentiate(Tile& tile, bool first_visit, Rows& held, Rows& rows) const {
    float peaks[] = {rows[0].peak, rows[1].peak};
    if (first_visit || kKind.general) {
#pragma unroll
      for (int r = 0; r < kThreadRows; ++r) peaks[r] = peak_of(tile.values[r]);
    }
#pragma unroll
    for (int r = 0; r < kThreadRows; ++r) {
      held[r] = Stats::exponentiate(tile.values[r], peaks[r], tile.biases[r], p_.rule.rate);
      // Merging nothing keeps the sums in the exponentials' shadow, where a branch would not.
      const Stats added{first_visit ? held[r].peak : -FLT_MAX, first_visit ? held[r].sum : 0, held[r].bias};
      rows[r].merge(added, p_.rule.rate);
    }
  }

  // Visits a step. False, with nothing computed, if none of its keys is visible.
  __device__ bool score(Tile& tile, int step) {
    const bool visible = item_.sees(block_.first_key(step), kKind.keys);
    await_keys();
    if (!visible) {
      if (p_.plan.takes_turns) pass_turn();
      end_visit();
      return false;
    }
    tile.start_product(block_.queries(block_.team()), block_.keys(keys_.stage), p_.head_dim);
    if (p_.plan.takes_turns) pass_turn();
    typename Tile::Added added;
    if constexpr (kKind.general) {
      added.load(p_.rule, HeadIndex(p_, item_.head).offset(p_.mask_strides), p_.mask_strides.row,
                 place(step));
    }
    tile.finish_product();
    end_visit();
    if constexpr (kKind.general) {
      tile.apply_rule(p_.rule, added);
    } else {
      tile.apply_band(p_.rule.band, place(step));
    }
    return true;
  }

  // From a thread's stats to those of its whole rows. A warp meets the same warp of each rank. Its
  // two inboxes alternate, since a rank can be one round ahead.
  __device__ void merge_over_cluster(Rows& stats) {
    const RowLanes quad(kQuadLanes, 1, block_.lane());
    for (Stats& row : stats) row.merge_across(quad, p_.rule.rate);
    const int size = p_.plan.cluster_size;
    if (size == 1) return;
    const StatsInbox<kKind.general, kThreadRows> inbox(block_.inbox(inbox_.stage), quad, size);
    const Barrier full = block_.inbox_full(inbox_.stage);
    inbox.broadcast(stats, block_.rank, full, size);
    if (block_.lane() == 0) full.arrive_expecting(p_.plan.inbox_bytes);
    full.wait(inbox_.parity);
    inbox.merge_into(stats, p_.rule.rate);
    inbox_.advance(2);
  }

 private:
  static constexpr int kFirstTurnBarrier = 2;

  __device__ void await_keys() const {
    block_.keys_ready(keys_.stage).wait(keys_.parity);
    if (p_.plan.takes_turns) ptx::await(kFirstTurnBarrier + block_.team(), 2 * kTeamThreads);
  }

  __device__ void pass_turn() const {
    const int next = block_.team() + 1 < p_.plan.schedule.teams ? block_.team() + 1 : 0;
    ptx::signal(kFirstTurnBarrier + next, 2 * kTeamThreads);
  }

  __device__ void end_visit() {
    if (--visits_left_ == 0 && has_queries_) block_.queries_free(block_.team()).arrive();
    if (!frees_keys_) return;
    block_.keys_free(keys_.stage).arrive();
    keys_.advance(p_.plan.num_stages);
  }

  const ProbsParams& p_;
  const ProbsBlock& block_;
  Cursor keys_;
  Cursor inbox_;
  uint32_t query_parity_ = 0;

  ScoreItem item_;
  Interval<int> steps_;
  int visits_left_;
  bool has_queries_;
  bool frees_keys_;
};

}  // namespace onchip::cuda
