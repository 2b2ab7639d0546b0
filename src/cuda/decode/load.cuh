// Brings an item's queries, and a warp's tiles of keys and values, into shared memory.
#pragma once

#include "cuda/decode/schedule.cuh"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/shared.cuh"

namespace onchip::cuda::decode {

// For the whole block. Rows and inputs past the last are zeros.
__device__ inline void load_queries(const DecodeParams& p, Item item) {
  constexpr int kBatch = 4;  // loads in flight
#pragma unroll 1
  for (int row = threadIdx.x / kWarpSize; row < kItemRows; row += p.plan.num_warps) {
    const int dim = row < item.num_rows(p) ? p.key_dim : 0;
    const auto [query, head] = item.row(p, dim > 0 ? row : 0);
    const uint16_t* from = p.q.row(item.sequence, head, query);
    auto* to = ptx::shared_pointer<uint16_t>(ptx::shared_base() + row * p.plan.key_pitch);
#pragma unroll 1
    for (int first = lane(); first < round_up(p.key_dim, 16); first += kBatch * kWarpSize) {
      uint16_t values[kBatch] = {};
      for (int i = 0, input = first; i < kBatch; ++i, input += kWarpSize) {
        if (input < dim) values[i] = from[input * p.q.strides.col];
      }
      for (int i = 0, input = first; i < kBatch; ++i, input += kWarpSize) {
        if (input < round_up(p.key_dim, 16)) to[input] = values[i];
      }
    }
  }
}

// Eight lanes copy each key, and take four keys of a tile. Keys from `end` on arrive as zeros.
class TileLoader {
 public:
  __device__ TileLoader(const DecodeParams& p, Item item, int first_key, int end)
      : p_(p),
        sequence_(item.sequence),
        head_(item.key_head(p)),
        end_(end),
        key_(first_key + lane() / kKeyLanes) {
    look_up_pages();
  }

  // The pages of the tile after it are looked up meanwhile.
  __device__ void copy_next(uint32_t stage) {
    if (key_ - lane() / kKeyLanes < end_) {
#pragma unroll
      for (int i = 0; i < kLaneKeys; ++i) copy_key(stage, i);
      key_ += p_.plan.num_warps * kDecodeTileKeys;
      look_up_pages();
    }
    ptx::commit_copies();
  }

  __device__ bool met_bad_page() const { return __any_sync(~0U, met_bad_page_); }

 private:
  static constexpr int kKeyLanes = 8;
  static constexpr int kKeyStep = kWarpSize / kKeyLanes;
  static constexpr int kLaneKeys = kDecodeTileKeys / kKeyStep;

  __device__ void look_up_pages() {
#pragma unroll
    for (int i = 0, key = key_; i < kLaneKeys; ++i, key += kKeyStep) {
      pages_[i] = sequence_;
      if (p_.page_table.data != nullptr && key < end_)
        pages_[i] = p_.page_table.at(sequence_, p_.by_slots.divide(key));
    }
  }

  __device__ void copy_key(uint32_t stage, int i) {
    const int key = key_ + i * kKeyStep;
    const bool has_page = 0 <= pages_[i] && pages_[i] < p_.num_pages;
    met_bad_page_ |= key < end_ && !has_page;
    const bool exists = key < end_ && has_page;
    const int64_t page = exists ? pages_[i] : 0;
    const int slot = exists ? key - p_.by_slots.divide(key) * p_.slots : 0;
    const int row = lane() / kKeyLanes + i * kKeyStep;
    copy_row(stage + row * p_.plan.key_pitch, p_.k.row(page, head_, slot), p_.key_dim, exists);
    copy_row(stage + kDecodeTileKeys * p_.plan.key_pitch + row * p_.plan.value_pitch,
             p_.v.row(page, head_, slot), p_.value_dim, exists);
  }

  __device__ static void copy_row(uint32_t to, const uint16_t* from, int dim, bool exists) {
#pragma unroll
    for (int i = 0; i < kMaxHeadDim / 8 / kKeyLanes; ++i) {
      const int input = 8 * (lane() % kKeyLanes + i * kKeyLanes);
      ptx::copy_async_if(input < round_up(dim, 16), to + 2 * input, from + input,
                         exists && input < dim);
    }
  }

  const DecodeParams& p_;
  const int sequence_;
  const int head_;
  const int end_;
  int key_;  // this lane's first in the next tile
  int64_t pages_[kLaneKeys];
  bool met_bad_page_ = false;
};

}  // namespace onchip::cuda::decode
