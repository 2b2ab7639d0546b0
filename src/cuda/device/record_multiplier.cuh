// A warp's records in shared memory times x, by mma.sync. Weights are the A operand, so 8 tokens
// cost one MMA.
#pragma once

#include "cuda/device/fragment.cuh"
#include "cuda/ptx/mma.cuh"

namespace onchip::cuda {

template <class Tile>
class RecordMultiplier {
 public:
  __device__ RecordMultiplier(const DeviceWeight& w, bool has_zeros, int lane)
      : w_(w),
        has_zeros_(has_zeros),
        quad_(lane / 4),
        scales_(kCodeBytes + lane / 4 * 2 * w.scales.element_bytes),
        codes_(4 * code_word(0, lane)) {}

  // Adds one unit. record_of(row_tile) is an address; load_x(token_tile, first_step, step) gives
  // the B fragments of step first_step + step and the next, where only `step` is a constant.
  template <class RecordOf, class LoadX>
  __device__ void add_unit(typename Tile::Sums& sums, RecordOf record_of, LoadX load_x) const {
#pragma unroll 1
    for (int step = 0; step < kUnitSteps; step += Tile::kUnrolledSteps) {
      add_steps(sums, step, record_of, load_x);
    }
  }

 private:
  using Element = typename Tile::Element;
  static constexpr int kStepBytes = kCodeBytes / kUnitSteps;

  __device__ Dequantizer<Element> dequantizer_for(uint32_t record, int run) const {
    if constexpr (!Tile::kHasZeros) return {};
    // Choosing between two dequantizers would take a branch, which splits the unrolled loop.
    const uint32_t address = record + w_.zeros_offset + run * kRunZeroBytes + quad_;
    return Dequantizer<Element>(has_zeros_ ? *ptx::shared_pointer<uint8_t>(address) : kEights);
  }

  template <class RecordOf, class LoadX>
  __device__ void add_steps(typename Tile::Sums& sums, int first_step, RecordOf record_of,
                            LoadX load_x) const {
    uint32_t words[Tile::kRowTiles][4];
    uint4 x[Tile::kTokenTiles];
    Dequantizer<Element> dequantizers[Tile::kRowTiles];
    typename Tile::Sums run_sums;
#pragma unroll
    for (int step = 0; step < Tile::kUnrolledSteps; ++step) {
      const int run = first_step / Tile::kRunSteps + step / Tile::kRunSteps;
      if (step % 2 == 0) {
        for (int t = 0; t < Tile::kTokenTiles; ++t) x[t] = load_x(t, first_step, step);
      }
#pragma unroll
      for (int r = 0; r < Tile::kRowTiles; ++r) {
        const uint32_t record = record_of(r);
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
                     load_scales(record + scales_ + run * w_.scales.run_bytes, w_.scales));
        }
      }
    }
  }

  const DeviceWeight& w_;
  const bool has_zeros_;
  const int quad_;
  const uint32_t scales_;  // this quad's, in a record
  const uint32_t codes_;   // this lane's
};

}  // namespace onchip::cuda
