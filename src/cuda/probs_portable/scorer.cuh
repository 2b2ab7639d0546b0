// Turns the tokens that a block keeps, and those that stream by, into tiles of scores.
#pragma once

#include "cuda/device/mma_tiles.cuh"
#include "cuda/probs_portable/block.cuh"

namespace onchip::cuda {

template <class Element, PortableKernel kKernel>
class Scorer {
 public:
  static constexpr int kNumTiles = kKernel.warp_tiles;
  using Tiles = MmaTiles<Element, kPortableTileKeys, kKernel.general, kNumTiles>;
  using Tile = typename Tiles::Tile;

  // Touches no memory, so it can overlap the preceding kernel.
  __device__ Scorer(const PortableBlock& block, const TileWalk& walk)
      : p_(block.p),
        block_(block),
        kept_(kKernel.folds ? block.keys() : block.queries(),
              kKernel.folds ? block.first_key(0) : block.item.first_query, num_kept()),
        ring_(block.ring(), p_.plan.num_stages, kKernel.folds ? block.queries() : block.keys(),
              walk) {}

  __device__ void start_loads() {
    if (!ring_.has_more()) return;
    kept_.copy_tile(block_.kept());
    ring_.fill();
  }

  // Of the warp's tile t, among the block's queries from `first_query` on.
  __device__ TilePlace place(int first_query, int step, int t) const {
    return {first_query + (block_.warp * kNumTiles + t) * kWarpQueries, block_.first_key(step)};
  }

  // Takes the walk's next tokens, in every warp of the block. False, with the tiles left at zero,
  // if the warp's queries see none of the keys.
  __device__ bool score(Tiles& tiles, int first_query, int step) {
    // Or where its rows lie in the mask would be computed early, and hold registers throughout.
    if constexpr (kKernel.general) ptx::compute_now(first_query);
    const TilePlace first = place(first_query, step, 0);
    const Interval<int> queries{first.first_query, first.first_query + kNumTiles * kWarpQueries};
    const Interval<int> keys{first.first_key, first.first_key + kPortableTileKeys};
    const bool sees = p_.rule.band.any_keys_of(queries).meets(keys);
    multiply(tiles, sees);
    if (!sees) return false;
    const bool is_whole = p_.rule.band.common_keys_of(queries).holds(keys);
    const auto row_of = [&](int query) { return mask_row(p_, block_.item.head, query); };
#pragma unroll
    for (int t = 0; t < kNumTiles; ++t) {
      tiles[t].apply(p_.rule, p_.rule.band, place(first_query, step, t), is_whole, row_of, [] {});
    }
    return true;
  }

 private:
  __device__ int num_kept() const {
    return kKernel.folds ? kPortableTileKeys : p_.plan.block_queries();
  }

  __device__ void multiply(Tiles& tiles, bool sees) {
    const int own_queries = block_.warp * kNumTiles * kWarpQueries * kChunkBytes;
    int input = 0;
#pragma unroll 1
    do {
      const uint32_t streamed = ring_.next();
      const uint32_t kept = block_.kept() + 2 * input * num_kept();
      const uint32_t q = (kKernel.folds ? streamed : kept) + own_queries;
      if (sees) tiles.multiply(q, kKernel.folds ? kept : streamed, p_.head_dim - input);
      input += kChunkInputs;
    } while (input < p_.head_dim);
  }

  const PortableProbsParams& p_;
  const PortableBlock& block_;
  TileReader kept_;
  TokenRing ring_;
};

}  // namespace onchip::cuda
