// y = x * dequantize(w)^T in the terms of job.h. Host and chip compile this.
//
//   a strip      32 outputs
//   a key tile   a block of 128 slots of K, so the columns of a team split K
//   the keys     x, which the columns multicast
//   a key head   32 rows of x; its heads are panels of N, one for each team
//
// A block of weights is the start of a float32 tile. Row r of the first two faces has a word for
// each output, whose nibble j is the code of slot 16 * j + r. Then come two statistics (see
// registers.h) for each run of slots: the outputs' scales, and their weights at code 0.
#pragma once

#include "job.h"

namespace onchip::tenstorrent {

constexpr int32_t kBlockTiles = 4;
constexpr int32_t kBlockSlots = kBlockTiles * kTileSide;
constexpr int32_t kBlockCodeBytes = kBlockSlots * kTileSide / 2;

constexpr int32_t block_bytes(int32_t runs_per_block) {
  return kBlockCodeBytes + runs_per_block * kStatsBytes;
}

constexpr Operand kBlockOperand = kRowOperand;
constexpr Ring kBlockRing = kMaskRing;
constexpr Ring kPartialRing = kStatsRing;
constexpr Ring kSumRing = kHistoryRing;

// The last panel may reach past job.num_output_tiles.
constexpr int32_t output_tile_of(const Core& core, int32_t head, int32_t strip) {
  return head % core.split.heads_per_key_head * core.split.num_strips + core.strip_in_head(strip);
}

// The cores of a row take turns at adding up a strip's parts.
template <class Visit>
constexpr void for_each_own_sum(const Core& core, QueryBand band, Visit visit) {
  for (int32_t strip = band.strips.begin; strip < band.strips.end; ++strip) {
    const bool exists = output_tile_of(core, band.head, strip) < core.job.num_output_tiles;
    if (exists && strip % core.split.team_cols == core.col) visit(strip);
  }
}

}  // namespace onchip::tenstorrent
