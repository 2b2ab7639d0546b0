// A tile of scores that four warps compute together, with wgmma.
#pragma once

#include "cuda/device/score_tile.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace onchip::cuda {

template <class Element, int kKeys, bool kGeneral>
class WgmmaTile : public ScoreTile<kKeys, kGeneral> {
 public:
  using ScoreTile<kKeys, kGeneral>::values;

  // q and k are stacks of swizzled chunks. The product runs until finish_product.
  __device__ void start_product(uint32_t q, uint32_t k, int head_dim) {
    start_chunk<false>(q, k);
#pragma unroll 1
    for (int input = kChunkInputs; input < head_dim; input += kChunkInputs) {
      start_chunk<true>(q + 2 * input * kTileQueries, k + 2 * input * kKeys);
    }
  }

  template <class MaskRow>
  __device__ void finish_product(const ScoreRule& rule, const TilePlace& place, bool is_whole,
                                 MaskRow mask_row) {
    this->apply(rule, rule.band, place, is_whole, mask_row, [&] { ptx::wgmma_wait(values); });
  }

 private:
  template <bool kAdds>
  __device__ void start_chunk(uint32_t q, uint32_t k) {
    constexpr int kStepBytes = 32;
    ptx::wgmma_fence();
    start_step<kAdds>(q, k, 0);
#pragma unroll
    for (int offset = kStepBytes; offset < kChunkBytes; offset += kStepBytes) {
      start_step<true>(q, k, offset);
    }
    ptx::wgmma_commit();
  }

  template <bool kAdds>
  __device__ void start_step(uint32_t q, uint32_t k, int offset) {
#pragma unroll
    for (int key = 0; key < kKeys; key += ptx::kWgmmaColumns) {
      ptx::wgmma<Element, kAdds>(values[0] + key / kQuadLanes, values[1] + key / kQuadLanes,
                                 ptx::swizzled_operand(q, offset),
                                 ptx::swizzled_operand(k, key * kChunkBytes + offset));
    }
  }
};

}  // namespace onchip::cuda
