// Four warps that turn the loaded operands into tiles of scores, and agree on their rows' stats
// with the other ranks.
#pragma once

#include "cuda/device/stats_inbox.cuh"
#include "cuda/device/wgmma_tile.cuh"
#include "cuda/probs/block.cuh"

namespace onchip::cuda {

template <class Element, ProbsKernel kKernel>
class Team {
 public:
  using Tile = WgmmaTile<Element, kKernel.keys, kKernel.general>;
  using Rows = typename Tile::Rows;

  __device__ explicit Team(const ProbsBlock& block)
      : p_(block.p),
        block_(block),
        next_item_(p_.plan.schedule.first_item(block.cluster) + block.team()) {
    if (block.team() == p_.plan.schedule.teams - 1) pass_turn();
  }

  __device__ bool has_more(const ScoreRounds& rounds) const {
    return next_item_ < rounds.items().end;
  }

  // Takes the team's next item, if it is in this round.
  __device__ bool take_item(const ScoreRounds& rounds) {
    if (!has_more(rounds)) return false;
    item_ = p_.plan.schedule.item(next_item_);
    any_keys_ = p_.rule.band.any_keys_of(item_.queries());
    common_keys_ = p_.rule.band.common_keys_of(item_.queries());
    next_item_ += p_.plan.schedule.teams;
    return true;
  }

  __device__ const ScoreItem& item() const { return item_; }

  __device__ bool sees(int step) const { return any_keys_.meets(block_.keys_of(step)); }

  __device__ TilePlace place(int step) const {
    return {item_.first_query + block_.first_query(), block_.first_key(step)};
  }

  __device__ void await_queries() {
    block_.queries_ready(block_.team()).wait(num_query_tiles_++ & 1);
  }
  __device__ void free_queries() const { block_.queries_free(block_.team()).arrive(); }

  __device__ int key_stage() const { return keys_.stage; }
  __device__ void await_keys() const { block_.keys_ready(keys_.stage).wait(keys_.parity); }
  __device__ void free_keys() {
    block_.keys_free(keys_.stage).arrive();
    keys_.advance(p_.plan.num_stages);
  }

  // Teams multiply one after the other. That keeps them out of step, so that the tensor cores work
  // for one while the others exponentiate and store.
  template <class Meanwhile>
  __device__ void score(Tile& tile, int step, Meanwhile meanwhile) const {
    await_turn();
    tile.start_product(block_.queries(block_.team()), block_.keys(keys_.stage), p_.head_dim);
    pass_turn();
    meanwhile();
    tile.finish_product(p_.rule, place(step), common_keys_.holds(block_.keys_of(step)),
                        [&](int query) { return mask_row(p_, item_.head, query); });
  }

  __device__ void skip_turn() const {
    await_turn();
    pass_turn();
  }

  // Takes the turn that follows the last product, so that no barrier is left half full.
  __device__ void finish() const {
    const int end = p_.plan.schedule.first_item(block_.cluster + 1);
    if (kKernel.streams ? block_.team() == 0 : next_item_ == end) await_turn();
  }

  // From a quad's stats to those of its whole rows. A warp meets the same warp of each rank. Its
  // two inboxes alternate, since a rank can be one item ahead.
  __device__ void merge_over_cluster(Rows& rows) {
    const int size = p_.plan.cluster_size;
    if (size == 1) return;
    const int side = num_merges_ & 1;
    const StatsInbox<kKernel.general, kThreadRows, kMaxClusterSize / kQuadLanes> inbox(
        block_.inbox(side), RowLanes(kQuadLanes, 1, TilePlace::fresh_lane()), size);
    const Barrier full = block_.inbox_full(side);
    inbox.broadcast(rows, block_.rank, full, size);
    if (TilePlace::lane() == 0) full.arrive_expecting(p_.plan.inbox_bytes);
    full.wait(num_merges_++ >> 1 & 1);
    inbox.merge_into(rows, p_.rule.rate);
  }

 private:
  static constexpr int kFirstTurnBarrier = 2;

  __device__ void await_turn() const {
    if (p_.plan.schedule.teams > 1) ptx::await(kFirstTurnBarrier + block_.team(), 2 * kTeamThreads);
  }

  __device__ void pass_turn() const {
    const int next = block_.team() + 1 < p_.plan.schedule.teams ? block_.team() + 1 : 0;
    if (p_.plan.schedule.teams > 1) ptx::signal(kFirstTurnBarrier + next, 2 * kTeamThreads);
  }

  const ProbsParams& p_;
  const ProbsBlock& block_;
  int next_item_;
  ScoreItem item_{};
  Interval<int> any_keys_{};
  Interval<int> common_keys_{};
  Cursor keys_;
  uint32_t num_query_tiles_ = 0;
  uint32_t num_merges_ = 0;
};

}  // namespace onchip::cuda
