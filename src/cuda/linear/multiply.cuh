// The consumers' loop over their team's units.
#pragma once

#include "cuda/device/record_multiplier.cuh"
#include "cuda/linear/norm.cuh"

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
    if constexpr (Tile::kNorms) norm_ = norm_row(p, block) + consumer.team * kUnitRowBytes;
  }

  __device__ void run(typename Tile::Sums& sums) const {
    const LinearPlan& plan = p_.plan;
    Cursor next;
    if constexpr (Tile::kNorms) block_.norm_ready().wait(0);
#pragma unroll 1
    for (int unit = 0; unit < end_; unit += plan.teams, next.advance(plan.num_stages)) {
      const int stage_offset = next.stage * plan.stage_bytes;
      block_.weights_ready(next.stage).wait(next.parity);
      if constexpr (Tile::kStreamsX) block_.x_ready(next.stage).wait(next.parity);
      const int x_offset =
          Tile::kStreamsX ? next.stage * plan.x_stage_bytes : unit * plan.x_unit_bytes;
      uint4 norm;
      multiplier_.add_unit(
          sums, [&](int row_tile) { return records_[row_tile] + stage_offset; },
          [&](int token_tile, int first_step, int step) {
            const uint4 x = load_x(x_offset, token_tile, first_step, step);
            if (Tile::kNorms && token_tile == 0) {
              norm = ptx::load_matrices(norm_ + unit * kUnitRowBytes +
                                        (first_step + step) * kStepSlots * 2);
            }
            return Tile::kNorms ? weighted<typename Tile::Element>(x, norm) : x;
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
    if constexpr (Tile::kStreamsX) return streamed_x_row(plan, block_, unit, i);
    if (columns_) return unit + (32 * i + block_.lane) * kSlotColumnBytes;
    const int token = min(block_.lane % 8, block_.tokens.size - 1);
    return unit + token * plan.x_pitch + 64 * i + block_.lane / 8 * 16;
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
  uint32_t norm_ = 0;
};

}  // namespace onchip::cuda
