// The warpgroup that loads: one thread for the keys, and one for each team's queries.
#pragma once

#include "cuda/probs/block.cuh"
#include "cuda/ptx/cache.cuh"

namespace onchip::cuda {

// A tile of tokens, as [chunk][token][64 inputs]. What lies past either end arrives as zeros.
__device__ inline void copy_tokens(const ProbsParams& p, const CUtensorMap& map, HeadIndex index,
                                   int first_token, int num_tokens, uint32_t to, Barrier ready) {
  ready.arrive_expecting(2 * round_up(p.head_dim, kChunkInputs) * num_tokens);
#pragma unroll 1
  for (int input = 0; input < p.head_dim; input += kChunkInputs) {
    const int32_t corner[] = {input, first_token, index.head, index.batch};
    isa::cp_async_bulk_tensor(isa::space_cluster, isa::space_global,
                              ptx::shared_pointer<char>(to + 2 * input * num_tokens), &map, corner,
                              ready.word());
  }
}

__device__ inline void load_keys(const ProbsParams& p, const ProbsBlock& block) {
  ptx::prefetch_tensor_map(&p.k);
  Cursor cursor;
  for (ScoreRounds rounds = block.rounds(); rounds.next();) {
    if (!p.plan.schedule.streams() && !rounds.opens_job()) continue;
    HeadIndex index(p, rounds.first_head());
    index.head = p.by_group_heads.divide(index.head);
    const Interval<int> steps = rounds.steps();
    ptx::wait_for_preceding_kernel();
#pragma unroll 1
    for (int visit = 0; visit < rounds.num_visits(steps); ++visit) {
      const int step = steps.end - 1 - abs(steps.end - 1 - steps.begin - visit);
      block.keys_free(cursor.stage).wait(cursor.parity ^ 1);
      copy_tokens(p, p.k, index, block.first_key(step), p.plan.tile.keys, block.keys(cursor.stage),
                  block.keys_ready(cursor.stage));
      cursor.advance(p.plan.num_stages);
    }
  }
}

__device__ inline void load_queries(const ProbsParams& p, const ProbsBlock& block, int team) {
  if (p.plan.schedule.num_queries == 0) return;
  ptx::prefetch_tensor_map(&p.q);
  uint32_t parity = 1;
  for (ScoreRounds rounds = block.rounds(); rounds.next();) {
    const ScoreItem item = rounds.item_of(team);
    if (!rounds.needs_queries(item, rounds.steps())) continue;
    const HeadIndex index(p, item.head);
    ptx::wait_for_preceding_kernel();
    block.queries_free(team).wait(parity);
    copy_tokens(p, p.q, index, item.first_query, kTileQueries, block.queries(team),
                block.queries_ready(team));
    parity ^= 1;
  }
}

__device__ inline void load_operands(const ProbsParams& p, const ProbsBlock& block) {
  const int team = block.warp % kGroupWarps;
  if (!ptx::elect_one()) return;
  if (team < p.plan.schedule.teams) load_queries(p, block, team);
  if (team == kMaxTeams) load_keys(p, block);
}

}  // namespace onchip::cuda
