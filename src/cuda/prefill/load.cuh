// The warpgroup that loads: one thread for the keys and values, and one for the queries.
#pragma once

#include "cuda/device/token_copy.cuh"
#include "cuda/prefill/block.cuh"
#include "cuda/ptx/cache.cuh"

namespace onchip::cuda::prefill {

template <PrefillKernel kKernel>
__device__ void load_tiles(const PrefillParams& p, const Block<kKernel>& block) {
  ptx::prefetch_tensor_map(&p.k_map);
  ptx::prefetch_tensor_map(&p.v_map);
  ptx::wait_for_preceding_kernel();
  RingCursor<kKernel> cursor;
  for_each_item<kKernel>(p, [&](const Item<kKernel>& item, unsigned /*round*/) {
    TokenIndex first{item.sequence.first_key + item.first_key, item.key_head, item.sequence.batch};
#pragma unroll 1
    for (int left = item.end_key - item.first_key; left > 0; left -= kKernel.keys) {
      for (const CUtensorMap* map : {&p.k_map, &p.v_map}) {
        block.stage_free(cursor.stage()).wait(cursor.parity() ^ 1);
        copy_tokens(*map, first, kKernel.keys, kKernel.dim, block.stage(cursor.stage()),
                    block.stage_ready(cursor.stage()));
        ++cursor.count;
      }
      first.token += kKernel.keys;
    }
  });
}

template <PrefillKernel kKernel>
__device__ void load_queries(const PrefillParams& p, const Block<kKernel>& block) {
  ptx::prefetch_tensor_map(&p.q_map);
  ptx::wait_for_preceding_kernel();
  uint32_t parity = 1;
  for_each_item<kKernel>(p, [&](const Item<kKernel>& item, unsigned /*round*/) {
#pragma unroll 1
    for (int team = 0; team < kKernel.teams; ++team) {
      const Row row = item.rows_of(p, team);
      const TokenIndex first{item.sequence.first_query + row.query, row.head, item.sequence.batch};
      // Without a second buffer, the copy starts only just before it is needed.
      for (int input = 0; input < p.key_dim; input += kChunkInputs)
        ptx::prefetch_box_l2(&p.q_map, int4{input, first.token, first.head, first.batch});
      block.queries_free(team).wait(parity);
      copy_tokens(p.q_map, first, kTileQueries, kKernel.dim, block.queries(team),
                  block.queries_ready(team));
    }
    parity ^= 1;
  });
}

template <PrefillKernel kKernel>
__device__ void load_operands(const PrefillParams& p, const Block<kKernel>& block) {
  const int role = block.warp % kGroupWarps;
  if (!ptx::elect_one()) return;
  if (role == 0) load_tiles(p, block);
  if (role == 1) load_queries(p, block);
}

}  // namespace onchip::cuda::prefill
