// The fusions. A block's warps share out the heads of its queries, and of the new key and value if
// its keys end with them, and leave them in shared memory as rows: the key, the value, the queries.
#pragma once

#include "cuda/attention/head.cuh"
#include "cuda/decode/rings.cuh"

namespace onchip::cuda::decode {

template <class Element, int kDim>
class NewTokens {
 public:
  __device__ NewTokens(const Block<kDim>& block, const Segment& segment, const ItemRows& rows)
      : block_(block), p_(block.p), place_(segment.place), keys_(segment.keys), rows_(rows) {}

  __device__ void prefetch() {
    aim(block_.warp);
    head_.prefetch_constants(p_.fusions);
  }

  // Once the preceding kernel has ended.
  __device__ void begin_loads() {
    if (block_.warp < num_heads()) head_.load(p_.fusions);
  }

  // The block must then meet.
  __device__ void prepare() {
    if (stores()) page_ = page_of(p_, rows_.batch, last_key());
#pragma unroll 1
    for (int index = block_.warp; index < num_heads();) {
      const bool is_query = index < rows_.count;
      const int query = is_query ? rows_.at(p_, index).query : 0;
      head_.store(p_.fusions, position_of(place_.sequence, query),
                  ptx::shared_pointer<uint16_t>(row(is_query ? 2 + index : index - rows_.count)),
                  kDim);
      if ((index += p_.plan.num_warps()) >= num_heads()) break;
      aim(index);
      head_.load(p_.fusions);
    }
  }

  // Rows that the item lacks repeat its last.
  __device__ uint32_t query(int index) const {
    return row(2 + max(min(index, rows_.count - 1), 0));
  }

  __device__ void store_in_cache() const {
    if (!stores()) return;
#pragma unroll
    for (const bool is_value : {false, true}) {
      uint16_t* to = cache_row(p_, is_value, page_, place_.key_head, last_key());
      if (to != nullptr && 8 * own_lane() < (is_value ? p_.value_dim : p_.key_dim))
        reinterpret_cast<uint4*>(to)[own_lane()] = own_piece(is_value);
    }
  }

  // The last tile was fetched with whatever the cache held in the new key's slot.
  __device__ void patch(uint32_t tile, int first_key) const {
    const unsigned slot = keys_.end - 1 - first_key;
    if (__builtin_expect(slot >= kWarpKeys || !appends(), true)) return;
    if (8 * own_lane() < kDim) {
      const uint32_t to = tile + tile_bytes(own_lane() / 8 * kChunkInputs) +
                          swizzled(slot, own_lane() % 8 * kVectorBytes);
      for (const bool is_value : {false, true})
        *ptx::shared_pointer<uint4>(to + (is_value ? tile_bytes(kDim) : 0)) = own_piece(is_value);
    }
    __syncwarp();
  }

 private:
  __device__ bool appends() const {
    return __all_sync(~0U, p_.appends && keys_.size() > 0 && keys_.end - 1 == last_key());
  }

  __device__ int num_heads() const { return rows_.count + (appends() ? 2 : 0); }
  __device__ int last_key() const { return place_.sequence.band.num_keys() - 1; }
  __device__ bool stores() const { return block_.warp == p_.plan.num_warps() - 1 && appends(); }

  __device__ uint32_t row(int index) const {
    return block_.shared + p_.plan.heads_offset + index * head_pitch(kDim);
  }

  __device__ uint4 own_piece(bool is_value) const {
    return ptx::load_shared(row(is_value ? 1 : 0) + own_lane() * kVectorBytes);
  }

  __device__ void aim(int index) {
    head_.aim(index < rows_.count
                  ? query_head(p_, p_.fusions, rows_.batch, rows_.at(p_, index))
                  : new_head(p_, p_.fusions, index > rows_.count, rows_.batch, place_.key_head, 0));
  }

  const Block<kDim>& block_;
  const DecodeParams& p_;
  const ItemPlace& place_;
  const Interval<int>& keys_;
  const ItemRows& rows_;
  Head<Element, kDim> head_;
  Index page_;
};

}  // namespace onchip::cuda::decode
