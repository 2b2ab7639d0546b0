// The consumers' loop over their team's units.
#pragma once

#include "cuda/device/record_multiplier.cuh"
#include "cuda/linear/block.cuh"

namespace onchip::cuda {

template <class Tile>
class Multiplier {
 public:
  __device__ Multiplier(const LinearParams& p, const Block& block, const Consumer& consumer)
      : p_(p),
        block_(block),
        columns_(!Tile::kStreamsX && (Tile::kTokenTiles > 1 || p.plan.x_path == XPath::kColumns)),
        multiplier_(p.w, Tile::kHasZeros, block.lane),
        end_(block.units.size - consumer.team),
        refilled_end_(block.units.size - p.plan.num_stages * p.plan.teams) {
    const LinearPlan& plan = p.plan;
    for (int r = 0; r < Tile::kRowTiles; ++r) {
      // A warp with a tile to spare repeats the last one; the result is dropped.
      const int tile = min(consumer.first_tile + r, plan.block_tiles - 1);
      records_[r] = block.shared + plan.ring_offset +
                    (consumer.team * plan.block_tiles + tile) * p.w.record_bytes;
    }
    for (int i = 0; i < kNumXRows; ++i) {
      x_[i] = x_row(consumer.team, i);
      ptx::compute_now(x_[i]);
    }
  }

  __device__ void run(typename Tile::Sums& sums) const {
    const LinearPlan& plan = p_.plan;
    Cursor next;
#pragma unroll 1
    for (int unit = 0; unit < end_; unit += plan.teams, next.advance(plan.num_stages)) {
      const int stage_offset = next.stage * plan.stage_bytes;
      block_.weights_ready(next.stage).wait(next.parity);
      if constexpr (Tile::kStreamsX) block_.x_ready(next.stage).wait(next.parity);
      const int x_offset =
          Tile::kStreamsX ? next.stage * plan.x_stage_bytes : unit * plan.x_unit_bytes;
      multiplier_.add_unit(
          sums, [&](int row_tile) { return records_[row_tile] + stage_offset; },
          [&](int token_tile, int first_step, int step) {
            return load_x(x_offset, token_tile, first_step, step);
          });
      if (unit < refilled_end_) block_.stage_free(next.stage).arrive_after_loads();
    }
  }

 private:
  // Only the swizzle makes a unit need several. With 16 tokens it is the same for both chunks.
  static constexpr int kNumXRows = Tile::kStreamsX ? 4 / Tile::kTokenTiles : 1;

  // The row that this lane points ldmatrix at, for inputs 32 i to 32 i + 31 of the team's first
  // unit.
  __device__ uint32_t x_row(int team, int i) const {
    const LinearPlan& plan = p_.plan;
    const uint32_t unit = block_.x() + team * plan.x_unit_bytes;
    if (columns_) return unit + (32 * i + block_.lane) * kSlotColumnBytes;
    const int token = min(block_.lane % 8, block_.tokens.size - 1);
    const int in_row = 64 * i + block_.lane / 8 * 16;
    if constexpr (!Tile::kStreamsX) return unit + token * plan.x_pitch + in_row;
    const uint32_t address = unit + i / 2 * (plan.x_unit_bytes / kUnitChunks) +
                             token * kChunkBytes + in_row % kChunkBytes;
    return address ^ (address >> 3 & 0x70);  // the copy engine's 128-byte swizzle
  }

  // The B fragments of two steps.
  __device__ uint4 load_x(uint32_t offset, int token_tile, int first_step, int step) const {
    uint32_t address = x_[step / 2 % kNumXRows] + offset;
    step += first_step;
    if constexpr (Tile::kStreamsX) {
      constexpr int kTileBytes = kTileTokens * kChunkBytes;
      if constexpr (Tile::kTokenTiles > 1) address += (step / 4 * 2 + token_tile) * kTileBytes;
      return ptx::load_matrices(address);
    } else {
      address += token_tile * p_.plan.x_pitch;
      return columns_
                 ? ptx::load_matrices_transposed(address + step * kStepSlots * kSlotColumnBytes)
                 : ptx::load_matrices(address + step * kStepSlots * 2);
    }
  }

  const LinearParams& p_;
  const Block& block_;
  const bool columns_;
  const RecordMultiplier<Tile> multiplier_;
  const int end_;                      // of the team's units
  const int refilled_end_;             // of the units whose stage is filled again
  uint32_t records_[Tile::kRowTiles];  // in stage 0
  uint32_t x_[kNumXRows];
};

}  // namespace onchip::cuda
