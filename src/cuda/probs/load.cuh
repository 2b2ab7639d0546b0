// The warpgroup that loads: one thread for the keys, and one for the queries.
#pragma once

#include "cuda/device/token_copy.cuh"
#include "cuda/probs/block.cuh"
#include "cuda/ptx/cache.cuh"

namespace onchip::cuda {

__device__ inline void copy_tokens(const ProbsParams& p, const CUtensorMap& map, HeadIndex index,
                                   int first_token, int num_tokens, uint32_t to, Barrier ready) {
  copy_tokens(map, {first_token, index.head, index.batch}, num_tokens, p.head_dim, to, ready);
}

__device__ inline void prefetch_tokens(const ProbsParams& p, const CUtensorMap& map,
                                       HeadIndex index, int first_token) {
#pragma unroll 1
  for (int input = 0; input < p.head_dim; input += kChunkInputs) {
    ptx::prefetch_box_l2(&map, int4{input, first_token, index.head, index.batch});
  }
}

template <ProbsKernel kKernel>
__device__ void load_keys(const ProbsParams& p, const ProbsBlock& block) {
  constexpr int kNumSweeps = kKernel.num_sweeps();
  ptx::prefetch_tensor_map(&p.k);
  Cursor cursor;
  for (ScoreRounds rounds = block.rounds(kKernel.streams); rounds.next();) {
    const int head = p.plan.schedule.item(rounds.items().begin).head;
    const HeadIndex index = kKernel.transposes() ? HeadIndex(p, head) : key_head_of(p, head);
    const Interval<int> steps = kKernel.streams ? block.steps_of(rounds) : Interval{0, 1};
    ptx::wait_for_preceding_kernel();
    for (int sweep = 0; sweep < kNumSweeps; ++sweep) {
#pragma unroll 1
      for (int step = steps.begin; step < steps.end; ++step) {
        if (!kKernel.streams && rounds.items().begin != p.plan.schedule.first_item(block.cluster))
          prefetch_tokens(p, p.k, index, block.first_key(0));
        block.keys_free(cursor.stage).wait(cursor.parity ^ 1);
        copy_tokens(p, p.k, index, block.first_key(step), kKernel.keys, block.keys(cursor.stage),
                    block.keys_ready(cursor.stage));
        cursor.advance(p.plan.num_stages);
      }
    }
  }
}

template <ProbsKernel kKernel>
__device__ void load_queries(const ProbsParams& p, const ProbsBlock& block) {
  const ScoreSchedule& schedule = p.plan.schedule;
  if (p.rule.band.num_queries() == 0) return;
  ptx::prefetch_tensor_map(&p.q);
  uint32_t parities = ~0U;  // a bit for each team
  Cursor team;
  const int end = schedule.first_item(block.cluster + 1);
#pragma unroll 1
  for (int i = schedule.first_item(block.cluster); i < end; ++i, team.advance(schedule.teams)) {
    const ScoreItem item = schedule.item(i);
    if (!kKernel.streams && !p.rule.band.any_keys_of(item.queries()).meets(block.keys_of(0)))
      continue;
    const HeadIndex index =
        kKernel.transposes() ? key_head_of(p, item.head) : HeadIndex(p, item.head);
    ptx::wait_for_preceding_kernel();
    block.queries_free(team.stage).wait(parities >> team.stage & 1);
    parities ^= 1U << team.stage;
    copy_tokens(p, p.q, index, item.first_query, kTileQueries, block.queries(team.stage),
                block.queries_ready(team.stage));
  }
}

template <ProbsKernel kKernel>
__device__ void load_operands(const ProbsParams& p, const ProbsBlock& block) {
  const int role = block.warp % kGroupWarps;
  if (!ptx::elect_one()) return;
  if (role == 0) load_keys<kKernel>(p, block);
  if (role == 1) load_queries<kKernel>(p, block);
}

}  // namespace onchip::cuda
