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
  static_assert(kTile.row_tiles == 1 || (kTile.row_tiles == 2 && kTile.max_groups == 2));

 public:
  __device__ GemmMultiplier(const GemmBlock& block, Cursor& next)
      : block_(block), w_(block.p.w), next_(next) {
    const uint32_t record = kTile.x_bytes() + block.tile(0) * w_.record_bytes;
    const int quad = block.lane / 4;
    codes_ = keep(record + 4 * code_word(0, block.lane));
    scales_ = keep(record + kCodeBytes + quad * 2 * w_.scales.element_bytes);
    zeros_ = keep(record + w_.zeros_offset + quad);
  }

  __device__ void run(GemmSums<kTile>& sums, int num_strips) {
    if (block_.units.size == 0) return;
    if (block_.strip(0) >= num_strips) return pass_stages_on();
    bool has_second = kTile.row_tiles > 1 && __any_sync(~0U, block_.strip(1) < num_strips);
    const bool alternates = kTile.row_tiles > 1 && __any_sync(~0U, block_.shares_third(num_strips));
    // With a shared strip, the second warpgroup's sums hold the bias of a fourth.
    if (alternates && !has_second) {
      for (float4& sum : sums[kTile.row_tiles - 1]) sum = {};
    }
    const int record_step = (alternates && !has_second ? 1 : 2) * kGroupWarps * w_.record_bytes;
    uint32_t next_stage = await_stage();
#pragma unroll 1
    for (int left = block_.units.size; left > 0; --left) {
      const uint32_t stage = next_stage;
      const Barrier free = block_.stage_free(next_.stage);
      const auto look_ahead = [&] {
        next_.advance(block_.p.plan.num_stages);
        if (left > 1) next_stage = await_stage();
      };
      if (has_second) multiply_unit(sums[kTile.row_tiles - 1], stage + record_step, stage, [] {});
      multiply_unit(sums[0], stage, stage, look_ahead);
      free.arrive_after_loads();
      has_second ^= alternates;
    }
  }

 private:
  static constexpr int kRunSteps = kRunLength / kStepSlots;
  static constexpr int kNumRuns = kUnitSteps / kRunSteps;
  static constexpr int kProductTiles = kTile.product_tokens / kTileTokens;
  static constexpr int kChunkSteps = kChunkInputs / kStepSlots;

  // The assembler would rather work a lane's addresses out again for each run. A shuffle hides how.
  __device__ uint32_t keep(uint32_t value) const { return __shfl_sync(~0U, value, block_.lane); }

  __device__ uint32_t await_stage() const {
    block_.stage_full(next_.stage).wait(next_.parity);
    return block_.stage_at(next_.stage);
  }

  __device__ void pass_stages_on() {
#pragma unroll 1
    for (int left = block_.units.size; left > 0; --left, next_.advance(block_.p.plan.num_stages)) {
      await_stage();
      block_.stage_free(next_.stage).arrive();
    }
  }

  // Calls `meanwhile` during the last run's product. If it has two, then between them, which keeps
  // the assembler from overlapping them with more registers than there are.
  template <class Meanwhile>
  __device__ void multiply_unit(float4* sums, uint32_t records, uint32_t x,
                                Meanwhile meanwhile) const {
#pragma unroll 1
    for (int run = 0; run < kNumRuns; ++run) {
      uint4 weights[kRunSteps];
      unpack(weights, records, run);
      const float2 scales = load_scales(scales_ + (records + run * w_.scales.run_bytes), w_.scales);
#pragma unroll
      for (int product = 0; product < kTile.num_products; ++product) {
        float4 run_sums[kProductTiles];
        start_product(run_sums, weights, x, product * kTile.product_tokens, run * kRunSteps);
        if (kTile.num_products == 1 && run == kNumRuns - 1) meanwhile();
        ptx::wgmma_wait(run_sums);
        add_scaled(sums + product * kProductTiles, run_sums, scales);
        if (product + 1 < kTile.num_products && run == kNumRuns - 1) meanwhile();
      }
    }
  }

  __device__ void unpack(uint4 (&weights)[kRunSteps], uint32_t records, int run) const {
    constexpr int kLoadSteps = std::min(kRunSteps, 4);
    using Words = Packet<float, kLoadSteps>;
    Dequantizer<Element> dequantizer;
    if (block_.p.has_zeros) {
      dequantizer = Dequantizer<Element>(
          *ptx::shared_pointer<uint8_t>(zeros_ + (records + run * kRunZeroBytes)));
    }
#pragma unroll
    for (int first = 0; first < kRunSteps; first += kLoadSteps) {
      const Words words = *ptx::shared_pointer<Words>(
          codes_ + (records + 4 * (code_word(run * kRunSteps, 0) + code_word(first, 0))));
      for (int i = 0; i < kLoadSteps; ++i) {
        uint4& fragment = weights[first + i] = dequantizer.fragment(words.words[i]);
        ptx::compute_now(fragment.x, fragment.y, fragment.z, fragment.w);
      }
    }
  }

  __device__ void start_product(float4 (&run_sums)[kProductTiles],
                                const uint4 (&weights)[kRunSteps], uint32_t x, int first_token,
                                int first_step) const {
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
  }

  const GemmBlock& block_;
  const DeviceWeight& w_;
  Cursor& next_;
  // This lane's, in a stage.
  uint32_t codes_;
  uint32_t scales_;
  uint32_t zeros_;
};

}  // namespace onchip::cuda
