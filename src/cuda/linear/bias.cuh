// The bias, as the starting value of the first part's sums.
#pragma once

#include "cuda/device/dequantize.cuh"
#include "cuda/linear/block.cuh"
#include "cuda/ptx/cache.cuh"

namespace onchip::cuda {

// Lane i loads the bias of the warp's row i.
template <class Tile>
class Bias {
 public:
  __device__ Bias(const LinearParams& p, const Block& block, const Consumer& consumer)
      : applies_(p.bias.data != nullptr && block.rank == 0 && block.warp < p.plan.team_warps),
        dtype_(p.bias.dtype),
        even_row_(block.lane / 4 * 2) {
    static_assert(Tile::kRowTiles * kTileRows <= kWarpSize);
    if (!applies_) return;
    const int row = min((block.first_tile + consumer.first_tile) * kTileRows + block.lane, p.n - 1);
    address_ = p.bias.data + row * p.bias.col_stride * p.bias.element_bytes;
    // The preceding kernel may still write it, but L2 is coherent.
    ptx::prefetch_l2(address_);
  }

  __device__ void start(typename Tile::Sums& sums) const {
    if (!applies_) return;
    const float value = load() / Format<typename Tile::Element>::kGain;
    for (int r = 0; r < Tile::kRowTiles; ++r) {
      const float even = __shfl_sync(~0U, value, r * kTileRows + even_row_);
      const float odd = __shfl_sync(~0U, value, r * kTileRows + even_row_ + 1);
      for (float4& sum : sums[r]) sum = {even, even, odd, odd};
    }
  }

 private:
  __device__ float load() const {
    if (dtype_ == DType::kFloat32) return *reinterpret_cast<const float*>(address_);
    if (dtype_ == DType::kFloat16) return *reinterpret_cast<const __half*>(address_);
    return *reinterpret_cast<const __nv_bfloat16*>(address_);
  }

  const bool applies_;
  const DType dtype_;
  const int even_row_;
  const char* address_ = nullptr;
};

}  // namespace onchip::cuda
