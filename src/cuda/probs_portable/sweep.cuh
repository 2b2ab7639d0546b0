// The block keeps its queries while the keys stream by: once for the rows' maxima and sums, and
// again for the probabilities.
#pragma once

#include "cuda/probs_portable/relay.cuh"
#include "cuda/probs_portable/scorer.cuh"
#include "cuda/probs_portable/store.cuh"

namespace onchip::cuda {

template <class Element, PortableKernel kKernel>
class KeySweeper {
 public:
  __device__ explicit KeySweeper(const PortableBlock& block)
      : p_(block.p),
        block_(block),
        steps_(p_.plan.schedule.steps_of(block.items(), p_.rule.band, block.rank)),
        scorer_(block, {.tile_tokens = kPortableTileKeys,
                        .first_token = block.first_key(steps_.begin),
                        .step_tokens = p_.plan.schedule.num_ranks * kPortableTileKeys,
                        .num_steps = steps_.size(),
                        .num_sweeps = gathers() + writes()}) {}

  __device__ void run() {
    if (p_.relay == Relay::kReceive && !writes() && block_.rank != 0) return;
    scorer_.start_loads();
    if (gathers()) {
      gather_stats();
    } else {
      for_each_tile([&](int t) { receive_stats(block_, place(0, t), rows_[t]); });
    }
    if (writes()) {
      write_hidden();
      write_probs();
    } else if (p_.relay == Relay::kSend) {
      for_each_tile([&](int t) { send_stats(block_, place(0, t), rows_[t]); });
    } else {
      for_each_tile([&](int t) { save_stats(p_, block_.item.head, place(0, t), rows_[t]); });
    }
  }

 private:
  using Tiles = typename Scorer<Element, kKernel>::Tiles;
  using Tile = typename Tiles::Tile;

  __device__ bool gathers() const { return p_.relay != Relay::kReceive; }
  __device__ bool writes() const {
    return p_.relay != Relay::kSend && p_.plan.pass == Pass::kProbs;
  }

  __device__ TilePlace place(int step, int t) const {
    return scorer_.place(block_.item.first_query, step, t);
  }

  template <class Work>
  __device__ static void for_each_tile(Work work) {
#pragma unroll
    for (int t = 0; t < kKernel.warp_tiles; ++t) work(t);
  }

  // Of the rank's part of the rows.
  __device__ void gather_stats() {
    typename Tile::Running running[kKernel.warp_tiles][kThreadRows];
    // nvcc 13.0 zeroes a nested array, whatever its members' defaults.
    for_each_tile([&](int t) { running[t][0] = running[t][1] = typename Tile::Running(); });
#pragma unroll 1
    for (int step = steps_.begin; step < steps_.end; ++step) {
      Tiles tiles;
      if (!scorer_.score(tiles, block_.item.first_query, step)) continue;
      for_each_tile([&](int t) { tiles[t].add_to(running[t], p_.rule.rate); });
    }
    for_each_tile([&](int t) {
      const typename Tile::Rows own = {running[t][0].total(), running[t][1].total()};
      Tile::Stats::merge_across(own, rows_[t], TilePlace::quad(), p_.rule.rate);
    });
  }

  __device__ void write_hidden() const {
    Tiles zeros;
#pragma unroll 1
    for (int step = 0; block_.first_key(step) < p_.num_keys; ++step) {
      if (steps_.holds({step, step + 1})) {
        step = steps_.end - 1;
        continue;
      }
#pragma unroll 1
      for (int t = 0; t < kKernel.warp_tiles; ++t)
        store_tile<Element>(block_, zeros[0], place(step, t));
    }
  }

  __device__ void write_probs() {
#pragma unroll 1
    for (int step = steps_.begin; step < steps_.end; ++step) {
      Tiles tiles;
      const bool seen = scorer_.score(tiles, block_.item.first_query, step);
      for_each_tile([&](int t) {
        if (seen) tiles[t].normalize(rows_[t], p_.rule.rate);
        store_tile<Element>(block_, tiles[t], place(step, t));
      });
    }
  }

  const PortableProbsParams& p_;
  const PortableBlock& block_;
  const Interval<int> steps_;
  Scorer<Element, kKernel> scorer_;
  typename Tile::Rows rows_[kKernel.warp_tiles];
};

}  // namespace onchip::cuda
