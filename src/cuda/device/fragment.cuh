// A thread's share of linear's sums for 16 rows of w and 8 tokens, from the bias to the store.
// In a float4, x and y are its even row for two tokens, z and w its odd row.
#pragma once

#include "cuda/device/barrier.cuh"
#include "cuda/device/dequantize.cuh"
#include "cuda/device/real.cuh"
#include "cuda/plan/linear_plan.h"
#include "cuda/ptx/cache.cuh"

namespace onchip::cuda {

// The scales of a quad's two rows. A branch on their type would split the unrolled loop.
__device__ inline float2 load_scales(uint32_t address, const ScaleFormat& format) {
  const uint32_t even = *ptx::shared_pointer<uint32_t>(address);
  const uint32_t odd = *ptx::shared_pointer<uint32_t>(address + format.odd_offset);
  return {format.is_half ? __low2float(reinterpret_cast<const __half2&>(even))
                         : __uint_as_float(isa::prmt(even, 0U, format.even_selector)),
          format.is_half ? __high2float(reinterpret_cast<const __half2&>(odd))
                         : __uint_as_float(isa::prmt(odd, 0U, format.odd_selector))};
}

template <int kCount>
__device__ void add_scaled(float4* sums, const float4 (&run_sums)[kCount], float2 scales) {
#pragma unroll
  for (int t = 0; t < kCount; ++t) {
    sums[t].x += scales.x * run_sums[t].x;
    sums[t].y += scales.x * run_sums[t].y;
    sums[t].z += scales.y * run_sums[t].z;
    sums[t].w += scales.y * run_sums[t].w;
  }
}

// Lane i loads the bias of the warp's row i, which becomes the starting value of the sums. The
// warp's tiles start `tile_step` rows apart.
class Bias {
 public:
  __device__ Bias(const DeviceMatrix<const char>& bias, bool applies, int first_row, int n,
                  int lane, int tile_step = kTileRows)
      : applies_(bias.data != nullptr && applies), dtype_(bias.dtype), even_row_(lane / 4 * 2) {
    if (!applies_) return;
    const int row = first_row + lane + (lane < kTileRows ? 0 : tile_step - kTileRows);
    address_ = bias.data + min(row, n - 1) * bias.col_stride * bias.element_bytes;
    // The preceding kernel may still write it, but L2 is coherent.
    ptx::prefetch_l2(address_);
  }

  template <class Element, int kRowTiles, int kTokenTiles>
  __device__ void start(float4 (&sums)[kRowTiles][kTokenTiles]) const {
    static_assert(kRowTiles * kTileRows <= kWarpSize);
    if (!applies_) return;
    // Never -0, which only some ways of adding the parts would keep.
    const float value = __fadd_rn(load_real(address_, dtype_) / Format<Element>::kGain, 0);
    for (int r = 0; r < kRowTiles; ++r) {
      const float even = __shfl_sync(~0U, value, r * kTileRows + even_row_);
      const float odd = __shfl_sync(~0U, value, r * kTileRows + even_row_ + 1);
      for (float4& sum : sums[r]) sum = {even, even, odd, odd};
    }
  }

 private:
  const bool applies_;
  const DType dtype_;
  const int even_row_;
  const char* address_ = nullptr;
};

// A residual in aligned pairs also goes into the starting value. `first` and `end` are a row of w
// and a token. Sums past the end are dropped later, so the last pair or token stands in for them.
template <class Element, int kRowTiles, int kTokenTiles>
__device__ void add_residual(float4 (&sums)[kRowTiles][kTokenTiles],
                             const DeviceMatrix<const uint16_t>& residual, int2 first, int2 end,
                             int lane, int tile_step = kTileRows) {
  constexpr float kLoss = 1 / Format<Element>::kGain;
#pragma unroll
  for (int t = 0; t < kTokenTiles; ++t) {
    const int token = first.y + t * kTileTokens + lane % 4 * 2;
#pragma unroll
    for (int r = 0; r < kRowTiles; ++r) {
      const int row = min(first.x + r * tile_step + lane / 4 * 2, end.x - 2);
      const auto pair = [&](int second) {
        return Packet<Element, 2>::at(reinterpret_cast<const Element*>(
            residual.data + min(token + second, end.y - 1) * residual.row_stride + row));
      };
      const auto [one, other] = std::pair(pair(0), pair(1));
      float4& sum = sums[r][t];
      sum = {fmaf(one[0], kLoss, sum.x), fmaf(other[0], kLoss, sum.y), fmaf(one[1], kLoss, sum.z),
             fmaf(other[1], kLoss, sum.w)};
    }
  }
}

// Sends a part to `target` in any block of the cluster, where `full` counts its bytes.
__device__ inline void send_part(uint32_t target, const float4& sum, Barrier full) {
  // A cluster address has the block's rank in its top byte.
  const Barrier remote{__byte_perm(full.address, target, 0x7210)};
  isa::st_async(ptx::shared_pointer<float>(target), {sum.x, sum.y, sum.z, sum.w}, remote.word());
}

__device__ inline void add_to(float4& sum, const float4& part) {
  sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
}

// From the first to the last, so that the bits repeat.
__device__ inline float4 add_parts(uint32_t address, int num_parts, int stride) {
  constexpr int kBatch = 4;  // loads in flight
  float4 sum = {};
#pragma unroll 1
  for (int left = num_parts; left > 0; left -= kBatch) {
    float4 parts[kBatch] = {};
    for (int i = 0; i < kBatch; ++i, address += stride) {
      if (i < left) parts[i] = *ptx::shared_pointer<float4>(address);
    }
    for (const float4& part : parts) add_to(sum, part);
  }
  return sum;
}

// Where a fragment goes in y.
template <class Element>
struct FragmentStore {
  const DeviceOutput& y;
  char* address;
  bool has_odd_row;
  bool has_second_token;

  __device__ void operator()(const float4& sum) const {
    if (y.in_pairs) {
      in_pairs(sum);
    } else if (y.activation != Activation::kNone) {
      activated(sum);
    } else if (y.dtype == DType::kFloat32) {
      one_by_one<float>(sum);
    } else {
      one_by_one<Element>(sum);
    }
  }

  __device__ void in_pairs(const float4& sum) const {
    auto* pairs = reinterpret_cast<uint32_t*>(address);
    pairs[0] = pair_of(sum, 0);
    if (has_second_token) pairs[y.row_stride >> 1] = pair_of(sum, 1);
  }

  __device__ static uint32_t pair_of(const float4& sum, int token) {
    return token == 0 ? round_pair<Element>(kGain * sum.x, kGain * sum.z)
                      : round_pair<Element>(kGain * sum.y, kGain * sum.w);
  }

 private:
  static constexpr float kGain = Format<Element>::kGain;

  __device__ void activated(const float4& sum) const {
    const float first = gated(y.activation, kGain * sum.x, kGain * sum.z);
    const float second = gated(y.activation, kGain * sum.y, kGain * sum.w);
    *reinterpret_cast<Element*>(address) = first;
    if (has_second_token) *reinterpret_cast<Element*>(address + y.row_stride) = second;
  }

  template <class T>
  __device__ void one_by_one(const float4& sum) const {
    T* to = reinterpret_cast<T*>(address);
    to[0] = T(kGain * sum.x);
    if (has_odd_row) to[y.col_stride] = T(kGain * sum.z);
    if (!has_second_token) return;
    to += y.row_stride;
    to[0] = T(kGain * sum.y);
    if (has_odd_row) to[y.col_stride] = T(kGain * sum.w);
  }
};

}  // namespace onchip::cuda
