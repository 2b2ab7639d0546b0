// The consumers' loop: exact weights in registers times x in shared memory, scaled run by run.
// While one warpgroup unpacks and scales, the others keep the tensor cores busy.
#pragma once

#include "cuda/device/fragment.cuh"
#include "cuda/gemm/block.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace onchip::cuda {

template <GemmTile kTile>
using GemmSums = float4[kTile.row_tiles][kTile.tokens() / kTileTokens];

template <class Element, GemmTile kTile, int kRunLength>
class GemmMultiplier {
 public:
  __device__ explicit GemmMultiplier(const GemmBlock& block) : block_(block), w_(block.p.w) {}

  __device__ void run(GemmSums<kTile>& sums) {
#pragma unroll 1
    for (int left = block_.units.size; left > 0; --left, next_.advance(block_.p.plan.num_stages)) {
      const uint32_t x = block_.stage_at(next_.stage);
      block_.stage_full(next_.stage).wait(next_.parity);
#pragma unroll 1
      for (int run = 0; run < kUnitSteps / kRunSteps; ++run) {
#pragma unroll
        for (int r = 0; r < kTile.row_tiles; ++r) {
          const int tile = block_.warp * kTile.row_tiles + r;
          multiply_run(sums[r], x + kTile.x_bytes() + tile * w_.record_bytes, x, run);
        }
      }
      block_.stage_free(next_.stage).arrive_after_loads();
    }
  }

 private:
  static constexpr int kRunSteps = kRunLength / kStepSlots;
  static constexpr int kProductTiles = kTile.product_tokens / kTileTokens;
  static constexpr int kChunkSteps = kChunkInputs / kStepSlots;

  __device__ void multiply_run(float4* sums, uint32_t record, uint32_t x, int run) const {
    uint4 weights[kRunSteps];
    unpack(weights, record, run);
    const float2 scales = load_scales(record + kCodeBytes + run * w_.scales.run_bytes +
                                          block_.lane / 4 * 2 * w_.scales.element_bytes,
                                      w_.scales);
#pragma unroll
    for (int product = 0; product < kTile.num_products; ++product) {
      float4 run_sums[kProductTiles];
      multiply(run_sums, weights, x, product * kTile.product_tokens, run * kRunSteps);
      add_scaled(sums + product * kProductTiles, run_sums, scales);
    }
  }

  __device__ void unpack(uint4 (&weights)[kRunSteps], uint32_t record, int run) const {
    constexpr int kLoadSteps = std::min(kRunSteps, 4);
    using Words = Packet<float, kLoadSteps>;
    const uint32_t codes = record + 4 * code_word(run * kRunSteps, block_.lane);
    Dequantizer<Element> dequantizer;
    if (block_.p.has_zeros) {
      dequantizer = Dequantizer<Element>(*ptx::shared_pointer<uint8_t>(
          record + w_.zeros_offset + run * kRunZeroBytes + block_.lane / 4));
    }
#pragma unroll
    for (int first = 0; first < kRunSteps; first += kLoadSteps) {
      const Words words = *ptx::shared_pointer<Words>(codes + 4 * code_word(first, 0));
      for (int i = 0; i < kLoadSteps; ++i) {
        uint4& fragment = weights[first + i] = dequantizer.fragment(words.words[i]);
        ptx::compute_now(fragment.x, fragment.y, fragment.z, fragment.w);
      }
    }
  }

  __device__ void multiply(float4 (&run_sums)[kProductTiles], const uint4 (&weights)[kRunSteps],
                           uint32_t x, int first_token, int first_step) const {
    // A run lies within a chunk or starts one, so the offsets of its start and of a step add up.
    const auto offset_of = [](int step) {
      return step / kChunkSteps * kTile.tokens() * kChunkBytes +
             step % kChunkSteps * 2 * kStepSlots;
    };
    const auto inputs = [&](int step) {
      return ptx::swizzled_operand(x + offset_of(first_step),
                                   first_token * kChunkBytes + offset_of(step));
    };
    ptx::wgmma_fence();
    ptx::wgmma<Element, false>(run_sums, weights[0], inputs(0));
#pragma unroll
    for (int step = 1; step < kRunSteps; ++step) {
      ptx::wgmma<Element, true>(run_sums, weights[step], inputs(step));
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait(run_sums);
  }

  const GemmBlock& block_;
  const DeviceWeight& w_;
  Cursor next_;
};

}  // namespace onchip::cuda
