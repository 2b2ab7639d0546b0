// A patch's way to y: straight from the registers, or through the inboxes of a cluster that splits
// k.
//
// Fragments are numbered [warp][row tile][token tile], and each rank adds up a range of them. Its
// inbox is laid out as [fragment][part][lane].
#pragma once

#include "cuda/gemm/multiply.cuh"

namespace onchip::cuda {

template <class Element, GemmTile kTile>
class PatchWriter {
 public:
  __device__ PatchWriter(const GemmBlock& block, Patch patch)
      : block_(block),
        p_(block.p),
        row_(patch.first_tile * kTileRows + block.lane / 4 * 2),
        token_(patch.first_token + block.lane % 4 * 2) {}

  __device__ void store(const GemmSums<kTile>& sums) const {
    if (p_.y.in_pairs) {
      for_each_store(sums, [](const Store& store, const float4& sum) { store.in_pairs(sum); });
    } else {
      for_each_store(sums, [](const Store& store, const float4& sum) { store(sum); });
    }
  }

  __device__ void send(const GemmSums<kTile>& sums) const {
    block_.meet_cluster();
#pragma unroll
    for (int i = 0; i < kTile.num_fragments(); ++i) {
      const int fragment = block_.warp * kTile.num_fragments() + i;
      const int rank = p_.by_rank_fragments.divide(fragment);
      const uint32_t parts = inbox(fragment - rank * p_.plan.rank_fragments);
      send_part(ptx::in_block(parts + block_.rank * kFragmentBytes, rank),
                sums[i / kTokenTiles][i % kTokenTiles], block_.inbox_full());
    }
  }

  __device__ void add_and_store() const {
    const Range own = p_.plan.fragments_of(block_.rank);
    block_.inbox_full().wait(0);
#pragma unroll 1
    for (int i = block_.warp; i < own.size; i += p_.plan.groups * kGroupWarps) {
      const int row = row_ + (own.begin + i) / kTokenTiles * kTileRows;
      const int token = token_ + (own.begin + i) % kTokenTiles * kTileTokens;
      if (row >= p_.n || token >= p_.m) continue;
      const Store store{p_.y, address_of(row, token), row + 1 < p_.n, token + 1 < p_.m};
      store(add_parts(inbox(i), p_.plan.cluster_size, kFragmentBytes));
    }
  }

 private:
  using Store = FragmentStore<Element>;
  static constexpr int kTokenTiles = kTile.tokens() / kTileTokens;

  __device__ uint32_t inbox(int index) const {
    return block_.ring() + index * p_.plan.cluster_size * kFragmentBytes +
           block_.lane * sizeof(float4);
  }

  __device__ char* address_of(int row, int token) const {
    return p_.y.data + (token * p_.y.row_stride + row * p_.y.col_stride) * p_.y.element_bytes;
  }

  template <class Visit>
  __device__ void for_each_store(const GemmSums<kTile>& sums, Visit visit) const {
    const int64_t step = kTileTokens * p_.y.row_stride * p_.y.element_bytes;
#pragma unroll
    for (int r = 0; r < kTile.row_tiles; ++r) {
      const int row = row_ + (block_.warp * kTile.row_tiles + r) * kTileRows;
      const int num_tokens = row < p_.n ? p_.m - token_ : 0;
      char* address = address_of(row, token_);
#pragma unroll
      for (int t = 0; t < kTokenTiles; ++t, address += step) {
        const Store store{p_.y, address, row + 1 < p_.n, t * kTileTokens + 1 < num_tokens};
        if (t * kTileTokens < num_tokens) visit(store, sums[r][t]);
      }
    }
  }

  const GemmBlock& block_;
  const GemmParams& p_;
  const int row_;  // this thread's first, were its warp the block's first
  const int token_;
};

}  // namespace onchip::cuda
