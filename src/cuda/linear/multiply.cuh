// The consumers' loop: weights are the MMA's A operand, so 8 tokens cost one MMA.
#pragma once

#include "cuda/device/fragment.cuh"
#include "cuda/linear/block.cuh"
#include "cuda/ptx/mma.cuh"

namespace onchip::cuda {

template <class Tile>
class Multiplier {
 public:
  __device__ Multiplier(const LinearParams& p, const Block& block, const Consumer& consumer)
      : p_(p),
        block_(block),
        columns_(!Tile::kStreamsX && (Tile::kTokenTiles > 1 || p.plan.x_path == XPath::kColumns)),
        scales_(kCodeBytes + block.lane / 4 * 2 * p.w.scales.element_bytes),
        end_(block.units.size - consumer.team),
        refilled_end_(block.units.size - p.plan.num_stages * p.plan.teams),
        codes_(4 * code_word(0, block.lane)) {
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
#pragma unroll 1
      for (int step = 0; step < kUnitSteps; step += Tile::kUnrolledSteps) {
        multiply_steps(sums, step, stage_offset, x_offset);
      }
      if (unit < refilled_end_) block_.stage_free(next.stage).arrive_after_loads();
    }
  }

 private:
  using Element = typename Tile::Element;
  static constexpr int kStepBytes = kCodeBytes / kUnitSteps;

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

  __device__ Dequantizer<Element> dequantizer_for(uint32_t record, int run) const {
    if constexpr (!Tile::kHasZeros) return {};
    return Dequantizer<Element>(*ptx::shared_pointer<uint8_t>(
        record + p_.w.zeros_offset + run * kRunZeroBytes + block_.lane / 4));
  }

  __device__ void multiply_steps(typename Tile::Sums& sums, int first_step, int stage_offset,
                                 int x_offset) const {
    uint32_t words[Tile::kRowTiles][4];
    uint4 x[Tile::kTokenTiles];
    Dequantizer<Element> dequantizers[Tile::kRowTiles];
    typename Tile::Sums run_sums;
#pragma unroll
    for (int step = 0; step < Tile::kUnrolledSteps; ++step) {
      const int run = first_step / Tile::kRunSteps + step / Tile::kRunSteps;
      if (step % 2 == 0) {
        for (int t = 0; t < Tile::kTokenTiles; ++t) x[t] = load_x(x_offset, t, first_step, step);
      }
#pragma unroll
      for (int r = 0; r < Tile::kRowTiles; ++r) {
        const uint32_t record = records_[r] + stage_offset;
        if (step % 4 == 0) {
          reinterpret_cast<uint4&>(words[r]) = *ptx::shared_pointer<uint4>(
              record + codes_ + 4 * code_word(step, 0) + first_step * kStepBytes);
        }
        if (step % Tile::kRunSteps == 0) {
          dequantizers[r] = dequantizer_for(record, run);
          for (float4& sum : run_sums[r]) sum = {};
        }
        const uint4 weights = dequantizers[r].fragment(words[r][step % 4]);
        for (int t = 0; t < Tile::kTokenTiles; ++t) {
          ptx::mma<Element>(run_sums[r][t], weights, step % 2 == 0 ? x[t].x : x[t].z,
                            step % 2 == 0 ? x[t].y : x[t].w);
        }
        if ((step + 1) % Tile::kRunSteps == 0) {
          add_scaled(sums[r], run_sums[r],
                     load_scales(record + scales_ + run * p_.w.scales.run_bytes, p_.w.scales));
        }
      }
    }
  }

  const LinearParams& p_;
  const Block& block_;
  const bool columns_;
  const uint32_t scales_;              // this quad's, in a record
  const int end_;                      // of the team's units
  const int refilled_end_;             // of the units whose stage is filled again
  const uint32_t codes_;               // this lane's, in a record
  uint32_t records_[Tile::kRowTiles];  // in stage 0
  uint32_t x_[kNumXRows];
};

}  // namespace onchip::cuda
