// A quick look at a warp's tile of a boolean mask. Most tiles of real masks keep every score or
// none, and then need no work for each score.
#pragma once

#include "cuda/prefill/block.cuh"

namespace onchip::cuda::prefill {

// Two lanes read each row, in aligned vectors that may reach a little past the tile.
template <PrefillKernel kKernel>
class MaskGlance {
 public:
  // `first` is the warp's first row.
  __device__ MaskGlance(const PrefillParams& p, const DeviceSequence& sequence, Row first) {
    if (!kKernel.general || !p.only_hides || p.rule.mask.col_stride != 1) return;
    const int query = min(first.query + own_lane() / 2, sequence.band.num_queries() - 1);
    row_ = static_cast<const char*>(p.rule.mask.data) +
           mask_row(p, sequence.batch, {query, first.head});
    num_keys_ = sequence.band.num_keys();
  }

  // Starts the loads.
  __device__ void look_at(int key) {
    if constexpr (!kKernel.general) return;
    const int skew = reinterpret_cast<uintptr_t>(row_ + key) % kVectorBytes;
    const int first = key - skew;
    const int last = first + kKernel.keys - (skew == 0 ? kVectorBytes : 0);
    is_inside_ = first >= 0 && last + kVectorBytes <= num_keys_;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const int own = min(first + (2 * i + own_lane() % 2) * kVectorBytes, last);
      vectors_[i] = is_inside_ ? *reinterpret_cast<const uint4*>(row_ + own) : uint4{};
    }
  }

  __device__ Kept kept() const {
    if constexpr (!kKernel.general) return Kept::kAll;
    uint32_t all = 0x01010101;
    uint32_t any = is_inside_ ? 0 : 1;
#pragma unroll
    for (const uint4& vector : vectors_) {
      all &= vector.x & vector.y & vector.z & vector.w;
      any |= vector.x | vector.y | vector.z | vector.w;
    }
    if (__all_sync(~0U, all == 0x01010101)) return Kept::kAll;
    return __all_sync(~0U, any == 0) ? Kept::kNone : Kept::kSome;
  }

 private:
  static constexpr int kVectors = kKernel.keys / (2 * kVectorBytes) + 1;

  const char* row_ = nullptr;
  int num_keys_ = 0;
  bool is_inside_ = false;
  uint4 vectors_[kVectors];
};

}  // namespace onchip::cuda::prefill
