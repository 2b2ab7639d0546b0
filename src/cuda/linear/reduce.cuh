// Adds the parts of k on the chip, in fp32 and in a fixed order, and writes y.
//
// The block's tiles are dealt out to the ranks of its cluster. Every warp sends its sums to the
// inbox of each tile's rank, laid out as [tile][token tile][part][lane]; one warp there then adds
// the parts of a fragment (one tile of rows and tokens) from first to last.
#pragma once

#include "cuda/linear/norm.cuh"

namespace onchip::cuda {

__device__ inline void init_inbox(const LinearParams& p, const Block& block) {
  const LinearPlan& plan = p.plan;
  if (plan.cluster_size == 1 || block.rank >= plan.block_tiles) return;
  const int num_tiles =
      p.by_cluster_size.divide(plan.block_tiles - block.rank + plan.cluster_size - 1);
  block.inbox_full().init(1);
  block.inbox_full().arrive_expecting(num_tiles * plan.tile.token_tiles * plan.num_parts *
                                      plan.fragment_bytes);
}

// Built before the preceding kernel ends: after the loop, each instruction delays the next kernel.
template <class Tile>
class Reducer {
 public:
  __device__ Reducer(const LinearParams& p, const Block& block, const Consumer& consumer)
      : p_(p), block_(block) {
    const LinearPlan& plan = p.plan;
    const int part = block.rank * plan.teams + consumer.team;
    for (int r = 0; r < Tile::kRowTiles; ++r) {
      const int tile = consumer.first_tile + r;
      const int index = p.by_cluster_size.divide(tile);
      const uint32_t address = inbox(index * Tile::kTokenTiles) + part * plan.fragment_bytes;
      const bool sends = tile < plan.block_tiles && holds_tokens();
      targets_[r] = sends ? ptx::in_block(address, tile - index * plan.cluster_size) : kNowhere;
      ptx::compute_now(targets_[r]);
    }
    aim_at_first_fragment();
  }

  __device__ void finish(const typename Tile::Sums& sums) {
    send(sums);
    add_and_store();
  }

 private:
  static constexpr uint32_t kNowhere = 0;

  __device__ void send(const typename Tile::Sums& sums) const {
    const bool clustered = p_.plan.cluster_size > 1;
    if (p_.plan.inbox_reuses) {  // no warp still reads what the inbox lies over
      if constexpr (Tile::kNorms) block_.factors_ready().wait(0);
      if (clustered) {
        isa::fence_proxy_async(isa::space_shared);  // as in Barrier::arrive_after_loads
        meet_cluster();
      } else {
        ptx::sync_first(num_consumer_threads(p_));
      }
    }
    if (clustered) {
      for_each_target(sums, [&](uint32_t target, const float4& sum) {
        send_part(target, sum, block_.inbox_full());
      });
      if (block_.rank < p_.plan.block_tiles) block_.inbox_full().wait(0);
    } else {
      for_each_target(sums, ptx::store_shared);
      ptx::sync_first(num_consumer_threads(p_));  // the inbox is full
    }
  }

  __device__ void add_and_store() {
    const int row_step = num_adders() / Tile::kTokenTiles * p_.plan.cluster_size * kTileRows;
    if constexpr (Tile::kNorms) block_.factors_ready().wait(0);
#pragma unroll 1
    while (row_ < num_rows_) {
      const FragmentStore<typename Tile::Element> store{p_.y, y_, row_ + 1 < num_rows_,
                                                        has_second_token_ != 0};
      if (row_ >= 0) store(finished(add_parts(parts_, p_.plan.num_parts, p_.plan.fragment_bytes)));
      row_ += row_step;
      parts_ += num_adders() * p_.plan.num_parts * p_.plan.fragment_bytes;
      y_ += row_step * p_.y.col_stride * p_.y.element_bytes;
    }
  }

  // Warps that add. Each keeps to one tile of tokens.
  __device__ int num_adders() const { return p_.plan.num_consumers & -Tile::kTokenTiles; }

  __device__ int own_token() const {
    return block_.warp % unsigned{Tile::kTokenTiles} * kTileTokens + block_.lane % 4 * 2;
  }

  __device__ float4 finished(const float4& sum) const {
    if constexpr (!Tile::kNorms) return sum;
    return finish_norm<Tile>(p_, block_, sum, block_.owned_tiles.begin * kTileRows + row_,
                             own_token());
  }

  __device__ bool holds_tokens() const { return block_.lane % 4 < p_.plan.quad_lanes; }

  __device__ uint32_t inbox(int fragment) const {
    const LinearPlan& plan = p_.plan;
    return block_.shared + plan.inbox_offset + fragment * plan.num_parts * plan.fragment_bytes +
           (block_.lane / 4 * plan.quad_lanes + block_.lane % 4) * sizeof(float4);
  }

  template <class Send>
  __device__ void for_each_target(const typename Tile::Sums& sums, Send send) const {
    const int token_tile_bytes = p_.plan.num_parts * p_.plan.fragment_bytes;
#pragma unroll
    for (int r = 0; r < Tile::kRowTiles; ++r) {
      if (targets_[r] == kNowhere) continue;
      for (int t = 0; t < Tile::kTokenTiles; ++t)
        send(targets_[r] + t * token_tile_bytes, sums[r][t]);
    }
  }

  __device__ void aim_at_first_fragment() {
    const unsigned fragment = block_.warp;
    const int tile =
        block_.first_tile + fragment / Tile::kTokenTiles * p_.plan.cluster_size + block_.rank;
    const int row = tile * kTileRows + block_.lane / 4 * 2;
    const int token = own_token();
    const int first_owned = block_.owned_tiles.begin * kTileRows;
    const bool adds = block_.warp < num_adders() && token < block_.tokens.size;
    parts_ = inbox(fragment);
    y_ = p_.y.data + ((block_.tokens.begin + token) * p_.y.row_stride + row * p_.y.col_stride) *
                         p_.y.element_bytes;
    row_ = adds ? row - first_owned : kMaxWeightDim;
    num_rows_ = min(block_.owned_tiles.size * kTileRows, p_.n - first_owned);
    has_second_token_ = token + 1 < block_.tokens.size;
    ptx::compute_now(parts_, y_, row_, num_rows_, has_second_token_);
  }

  const LinearParams& p_;
  const Block& block_;
  uint32_t targets_[Tile::kRowTiles];

  // This thread's share of its warp's next fragment: two rows for one or two tokens.
  uint32_t parts_;
  char* y_;
  int row_;  // among the num_rows_ that the cluster owns; a neighbour's lie outside them
  int num_rows_;
  int has_second_token_;
};

}  // namespace onchip::cuda
