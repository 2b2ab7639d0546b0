// A patch's way to y: straight from the registers, by the copy engine, or through the inboxes of a
// cluster that splits k.
//
// Fragments are numbered [tile][token tile], and each rank adds up a range of them. Its inbox is
// laid out as [fragment][part][lane].
#pragma once

#include "cuda/gemm/multiply.cuh"

namespace onchip::cuda {

template <class Element, GemmTile kTile>
class PatchWriter {
 public:
  __device__ PatchWriter(const GemmBlock& block, Patch patch)
      : block_(block),
        p_(block.p),
        patch_(patch),
        row_(patch.first_tile * kTileRows + block.lane / 4 * 2),
        token_(patch.first_token + block.lane % 4 * 2) {}

  __device__ void store(const GemmSums<kTile>& sums) const {
    if (p_.y.in_pairs) {
      for_each_store(sums, [](const Store& store, const float4& sum) { store.in_pairs(sum); });
    } else {
      for_each_store(sums, [](const Store& store, const float4& sum) { store(sum); });
    }
  }

  // All blocks end their patches together, and stores would wait for the L2 cache.
  __device__ void stage(const GemmSums<kTile>& sums) const {
    isa::cp_async_bulk_wait_group_read(isa::n32_t<0>{});
    sync_group();  // the last patch has left
    for_each_strip([&](int r) {
      for (int second = 0; second < 2; ++second) {
        const uint32_t first =
            staged(r) +
            swizzled(block_.lane % 4 * 2 + second,
                     2 * (block_.warp % unsigned{kGroupWarps} * kTileRows + block_.lane / 4 * 2));
#pragma unroll
        for (int t = 0; t < kTokenTiles; ++t) {
          *ptx::shared_pointer<uint32_t>(first + t * kSwizzleBytes) =
              Store::pair_of(sums[r][t], second);
        }
      }
    });
    isa::fence_proxy_async(isa::space_shared);
    sync_group();  // this one is whole
    if (threadIdx.x % kGroupThreads != 0) return;
    for_each_strip([&](int r) {
      const int32_t corner[] = {patch_.first_tile * kTileRows + block_.strip(r) * kStripRows,
                                patch_.first_token};
      isa::cp_async_bulk_tensor(isa::space_global, isa::space_shared, &p_.staged_y, corner,
                                ptx::shared_pointer<char>(staged(r)));
    });
    isa::cp_async_bulk_commit_group();
  }

  // Blocks exchange only 16 bytes a clock, so a rank's own parts take the short way.
  __device__ void send(const GemmSums<kTile>& sums) const {
    block_.meet_cluster();
    for_each_strip([&](int r) {
#pragma unroll
      for (int t = 0; t < kTokenTiles; ++t) {
        if (t >= p_.plan.token_tiles) break;
        const int fragment = block_.tile(r) * p_.plan.token_tiles + t;
        const int rank = p_.by_rank_fragments.divide(fragment);
        const uint32_t part =
            inbox(fragment - rank * p_.plan.rank_fragments) + block_.rank * kFragmentBytes;
        if (rank == block_.rank) {
          ptx::store_shared(part, sums[r][t]);
        } else {
          send_part(ptx::in_block(part, rank), sums[r][t], block_.inbox_full());
        }
      }
    });
  }

  __device__ void add_and_store() const {
    const Range own = p_.plan.fragments_of(block_.rank, patch_.num_strips);
    const int sent_bytes = own.size * (p_.plan.cluster_size - 1) * kFragmentBytes;
    block_.inbox_full().arrive_expecting(threadIdx.x == 0 ? sent_bytes : 0);
    block_.inbox_full().wait(0);
#pragma unroll 1
    for (int i = block_.warp; i < own.size; i += p_.plan.groups * kGroupWarps) {
      const int tile = p_.by_token_tiles.divide(own.begin + i);
      const int row = row_ + tile * kTileRows;
      const int token = token_ + (own.begin + i - tile * p_.plan.token_tiles) * kTileTokens;
      if (row >= p_.n || token >= p_.m) continue;
      const Store store{p_.y, address_of(row, token), row + 1 < p_.n, token + 1 < p_.m};
      store(add_parts(inbox(i), p_.plan.cluster_size, kFragmentBytes));
    }
  }

 private:
  using Store = FragmentStore<Element>;
  static constexpr int kTokenTiles = kTile.tokens() / kTileTokens;

  __device__ void sync_group() const { ptx::await(1 + block_.group(), kGroupThreads); }

  // A stack of swizzled chunks, one for each token.
  __device__ uint32_t staged(int r) const {
    return block_.staging() + block_.strip(r) * kTile.strip_bytes();
  }

  __device__ uint32_t inbox(int index) const {
    return block_.ring() + index * p_.plan.cluster_size * kFragmentBytes +
           block_.lane * sizeof(float4);
  }

  __device__ char* address_of(int row, int token) const {
    return p_.y.data + (token * p_.y.row_stride + row * p_.y.col_stride) * p_.y.element_bytes;
  }

  template <class Visit>
  __device__ void for_each_strip(Visit visit) const {
#pragma unroll
    for (int r = 0; r < kTile.row_tiles; ++r) {
      if (block_.strip(r) < patch_.num_strips) visit(r);
    }
  }

  template <class Visit>
  __device__ void for_each_store(const GemmSums<kTile>& sums, Visit visit) const {
    const int64_t step = kTileTokens * p_.y.row_stride * p_.y.element_bytes;
    for_each_strip([&](int r) {
      const int row = row_ + block_.tile(r) * kTileRows;
      const int num_tokens = row < p_.n ? p_.m - token_ : 0;
      char* address = address_of(row, token_);
#pragma unroll
      for (int t = 0; t < kTokenTiles; ++t, address += step) {
        const Store store{p_.y, address, row + 1 < p_.n, t * kTileTokens + 1 < num_tokens};
        if (t * kTileTokens < num_tokens) visit(store, sums[r][t]);
      }
    });
  }

  const GemmBlock& block_;
  const GemmParams& p_;
  const Patch patch_;
  const int row_;  // this thread's first, were its tile the patch's first
  const int token_;
};

}  // namespace onchip::cuda
