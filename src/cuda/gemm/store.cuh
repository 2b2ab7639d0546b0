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
        token_(patch.first_token + block.lane % 4 * 2),
        token_end_(min(patch.first_token + p_.rows.tokens, p_.m)) {}

  // Hands the second warpgroup's half of a shared strip to the first.
  __device__ void join_halves(GemmSums<kTile>& sums) const {
    const auto sync_groups = [] { ptx::await(1 + kTile.max_groups, 2 * kGroupThreads); };
    const uint32_t first = (block_.splits_k() ? block_.ring() : block_.past_ring()) +
                           threadIdx.x % kGroupThreads * sizeof(float4);
    const auto half = [&](int t) -> float4& {
      return *ptx::shared_pointer<float4>(first + t * kGroupThreads * sizeof(float4));
    };
    isa::cp_async_bulk_wait_group_read(isa::n32_t<0>{});
    sync_groups();  // nothing else still lies there
    if (block_.group() == 1) {
#pragma unroll
      for (int t = 0; t < kTokenTiles; ++t) half(t) = sums[1][t];
    }
    sync_groups();  // the half is there
    if (block_.group() == 0) {
#pragma unroll
      for (int t = 0; t < kTokenTiles; ++t) add_to(sums[1][t], half(t));
    }
    sync_groups();  // and has been read
  }

  __device__ void store(const GemmSums<kTile>& sums) const {
    with_store([&](auto store) { for_each_store(sums, store); });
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
      ptx::store_box(
          &p_.staged_y,
          int2{patch_.first_tile * kTileRows + block_.strip(r) * kStripRows, patch_.first_token},
          staged(r), ptx::l2_policy(/*read_once=*/p_.plan.y_outgrows_cache));
    });
    isa::cp_async_bulk_commit_group();
  }

  // Blocks exchange only 16 bytes a clock, so a rank's own parts take the short way.
  __device__ void send(const GemmSums<kTile>& sums) const {
    block_.await_inboxes();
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
#pragma unroll 1
    for (int first = block_.warp; first < own.size; first += kBatch * num_warps()) {
      add_and_store_batch(own, first);
    }
    block_.inbox_full().wait(0);  // nothing is still on its way here when the block ends
  }

 private:
  using Store = FragmentStore<Element>;
  static constexpr int kTokenTiles = kTile.tokens() / kTileTokens;

  static constexpr int kBatch = kAddedFragments;

  __device__ int num_warps() const { return p_.plan.groups * kGroupWarps; }

  // Works out the addresses while the parts are on their way, and adds those from first to last.
  __device__ void add_and_store_batch(Range own, int first) const {
    uint32_t parts[kBatch];
    char* addresses[kBatch];
    int rows_left[kBatch];
    int tokens_left[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int index = first + i * num_warps();
      const int tile = p_.by_token_tiles.divide(own.begin + index);
      const int row = row_ + tile * kTileRows;
      const int token = token_ + (own.begin + index - tile * p_.plan.token_tiles) * kTileTokens;
      parts[i] = inbox(index < own.size ? index : first);
      addresses[i] = address_of(row, token);
      rows_left[i] = index < own.size && token < token_end_ ? p_.n - row : 0;
      tokens_left[i] = token_end_ - token;
      ptx::compute_now(parts[i], addresses[i], rows_left[i], tokens_left[i]);
    }
    block_.inbox_full().wait(0);
    float4 sums[kBatch] = {};
#pragma unroll 2
    for (int part = 0; part < p_.plan.cluster_size; ++part) {
      for (int i = 0; i < kBatch; ++i) {
        add_to(sums[i], *ptx::shared_pointer<float4>(parts[i] + part * kFragmentBytes));
      }
    }
    with_store([&](auto store) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (rows_left[i] > 0)
          store({p_.y, addresses[i], rows_left[i] > 1, tokens_left[i] > 1}, sums[i]);
      }
    });
  }

  // Decides once how y is written.
  template <class Use>
  __device__ void with_store(Use use) const {
    if (p_.y.in_pairs) {
      use([](const Store& store, const float4& sum) { store.in_pairs(sum); });
    } else {
      use([](const Store& store, const float4& sum) { store(sum); });
    }
  }

  __device__ void sync_group() const { ptx::await(1 + block_.group(), kGroupThreads); }

  // A stack of swizzled chunks, one for each token.
  __device__ uint32_t staged(int r) const {
    return block_.past_ring() + block_.strip(r) * kTile.strip_bytes();
  }

  __device__ uint32_t inbox(int index) const {
    return (p_.plan.inbox_reuses ? block_.ring() : block_.past_ring()) +
           index * p_.plan.cluster_size * kFragmentBytes + block_.lane * sizeof(float4);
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
      const int num_tokens = row < p_.n ? token_end_ - token_ : 0;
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
  const int token_end_;
};

}  // namespace onchip::cuda
