// linear's arithmetic on the tile registers.
#pragma once

#include "linear_job.h"
#include "registers.h"

namespace onchip::tenstorrent::vectors {

// A block lies in the register after its tiles, and the next one is scratch.
constexpr int kWords = kBlockTiles * kTileVectors;
constexpr int kRuns = kWords + kTileVectors / 2;
constexpr int kScales = kWords + kTileVectors;
constexpr int kOffsets = kScales + kNumSets;

// A nibble fills the upper or the lower half of a tile. Inlined, this crashes the compiler.
[[gnu::noinline]] inline void dequantize_nibble(int nibble) {
  const vInt shift = -4 * nibble;
#pragma GCC unroll 0
  for (int set = 0; set < kNumSets; ++set) {
    const vFloat scale = load(kScales + set);
    const vFloat offset = load(kOffsets + set);
#pragma GCC unroll 0
    for (int rows = 0; rows < 4; ++rows) {
      const int vector = first_vector_of(set) + 2 * rows;
      const vUInt code = sfpi::shft(bits_of(load(kWords + vector)), shift) & 15;
      const vFloat value = sfpi::int32_to_float(sfpi::reinterpret<vInt>(code), /*stochastic*/ 0);
      store(16 * nibble + vector, round_to_bfloat16(value * scale + offset));
    }
  }
}

inline void dequantize(int runs_per_block) {
  const int run_nibbles = 2 * kBlockTiles / runs_per_block;
#pragma GCC unroll 0
  for (int run = 0; run < runs_per_block; ++run) {
    spread(load(kRuns + 2 * run), kScales);
    spread(load(kRuns + 2 * run + 1), kOffsets);
#pragma GCC unroll 0
    for (int i = 0; i < run_nibbles; ++i) dequantize_nibble(run * run_nibbles + i);
  }
}

inline void add_second_tile_to_first() {
  seek(0);
#pragma GCC unroll 0
  for (int vector = 0; vector < kTileVectors; ++vector, dst_reg++) {
    dst_reg[0] = dst_reg[0] + dst_reg[kTileVectors];
  }
}

}  // namespace onchip::tenstorrent::vectors
