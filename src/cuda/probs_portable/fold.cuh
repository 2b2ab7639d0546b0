// The block keeps a tile of keys while the queries that see them stream by, with their saved stats.
#pragma once

#include "core/math.h"
#include "cuda/probs/fold.cuh"
#include "cuda/probs_portable/scorer.cuh"

namespace onchip::cuda {

template <class Element, PortableKernel kKernel>
class QueryFolder {
 public:
  __device__ explicit QueryFolder(const PortableBlock& block)
      : p_(block.p),
        block_(block),
        queries_(queries_seeing({block.first_key(0), block.first_key(0) + kPortableTileKeys},
                                p_.rule.band)),
        scorer_(block, {.tile_tokens = p_.plan.block_queries(),
                        .first_token = queries_.begin,
                        .step_tokens = p_.plan.block_queries(),
                        .num_steps = ceil_div(queries_.size(), p_.plan.block_queries()),
                        .num_sweeps = 1}) {}

  __device__ void run() {
    scorer_.start_loads();
    if (p_.reduce == Reduce::kSum) {
      fold<Reduce::kSum>();
    } else {
      fold<Reduce::kMax>();
    }
  }

 private:
  using Tiles = typename Scorer<Element, kKernel>::Tiles;

  template <Reduce kReduce>
  __device__ void fold() {
    const int head = block_.item.head;
    KeyFolder<PortableBlock, kPortableTileKeys, kKernel.general, kReduce> folder(block_);
#pragma unroll 1
    for (int first = queries_.begin; first < queries_.end; first += p_.plan.block_queries()) {
      typename Tiles::Tile::Rows rows[kKernel.warp_tiles];
#pragma unroll
      for (int t = 0; t < kKernel.warp_tiles; ++t) {
        for (int r = 0; r < kThreadRows; ++r) {
          rows[t][r] = load_stats<kKernel.general>(p_, head, scorer_.place(first, 0, t).query(r));
        }
      }
      Tiles tiles;
      if (!scorer_.score(tiles, first, 0)) continue;
#pragma unroll
      for (int t = 0; t < kKernel.warp_tiles; ++t) {
        tiles[t].normalize(rows[t], p_.rule.rate);
        folder.add(tiles[t].values, {1, 1});
      }
    }
    folder.store({p_, head});
  }

  const PortableProbsParams& p_;
  const PortableBlock& block_;
  const Interval<int> queries_;
  Scorer<Element, kKernel> scorer_;
};

}  // namespace onchip::cuda
