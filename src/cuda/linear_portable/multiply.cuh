// A warp's loop over its team's units.
#pragma once

#include "cuda/device/record_multiplier.cuh"
#include "cuda/device/scatter.cuh"
#include "cuda/linear_portable/ring.cuh"

namespace onchip::cuda::linear_portable {

// The whole block replaces the window of x by the one that starts at `first_unit`.
__device__ inline void scatter_window(const Params& p, const Warp& warp, int first_unit) {
  const int num_threads = blockDim.x;
  const SlotRows window{ptx::shared_base(),
                        p.plan.window_pitch,
                        warp.tokens,
                        {first_unit, p.plan.window_turns * p.plan.split.teams}};
  __syncthreads();  // no warp still reads the old one
  clear_slots(window.address, 0, p.plan.ring_offset, num_threads);
  __syncthreads();  // the zeros are down before any input lands
  if (has_wide_pieces(p.x, p.w)) {
    scatter_rows<8>(p.x, p.w, p.k, window, num_threads);
  } else {
    scatter_rows<1>(p.x, p.w, p.k, window, num_threads);
  }
  __syncthreads();  // every input has landed
}

template <class Tile>
class Multiplier {
 public:
  __device__ Multiplier(const Params& p, const Warp& warp)
      : p_(p), warp_(warp), records_(p.w, p.has_zeros, warp.lane) {
    int token = warp.lane % kTileTokens;
    // With one tile of tokens, only those that exist have a row.
    if constexpr (Tile::kTokenTiles == 1) token = min(token, warp.tokens.size - 1);
    for (int i = 0; i < 2; ++i) {
      const int offset = i * kPairBytes + warp.lane / kTileTokens * kVectorBytes;
      x_rows_[i] =
          Tile::scatters_x(p) ? token * p.plan.window_pitch + offset : x_in_stage(token, offset);
      ptx::compute_now(x_rows_[i]);
    }
  }

  __device__ void run_round(Ring<Tile>& ring, typename Tile::Sums& sums) {
    const int end = min(turn_ + p_.plan.round_turns, p_.plan.num_turns);
#pragma unroll 1
    for (; turn_ < end; ++turn_) {
      const int unit = turn_ * p_.plan.split.teams + warp_.team;
      const uint32_t in_window = Tile::scatters_x(p_) ? find_in_window() : 0;
      // Even without a unit: racecheck reports races if teams pass unequal numbers of barriers.
      const uint32_t stage = ring.wait();
      if (unit >= p_.plan.num_units) continue;
      ring.refill();
      const uint32_t x = Tile::scatters_x(p_) ? in_window : stage;
      const uint32_t first_record = stage + warp_.records_in_stage(p_);
      records_.add_unit(
          sums, [&](int row_tile) { return first_record + row_tile * p_.w.record_bytes; },
          [&](int token_tile, int first_step, int step) {
            return ptx::load_matrices(x + x_rows_[step / 2 % 2] +
                                      (first_step / 2 + step / 4 * 2) * kPairBytes +
                                      token_tile * kTileTokens * kUnitRowBytes);
          });
    }
  }

 private:
  static constexpr int kPairBytes = 2 * kStepSlots * 2;  // a token's inputs for two steps

  // The address of this turn's x.
  __device__ uint32_t find_in_window() {
    const int teams = p_.plan.split.teams;
    if (turn_ == 0 || turn_ == window_turn_ + p_.plan.window_turns) {
      window_turn_ = turn_;
      scatter_window(p_, warp_, turn_ * teams);
    }
    return ptx::shared_base() + ((turn_ - window_turn_) * teams + warp_.team) * kUnitRowBytes;
  }

  const Params& p_;
  const Warp& warp_;
  const RecordMultiplier<Tile> records_;
  uint32_t x_rows_[2];  // where this lane points ldmatrix in a unit; then the swizzle repeats
  int turn_ = 0;
  int window_turn_ = 0;  // its first
};

}  // namespace onchip::cuda::linear_portable
