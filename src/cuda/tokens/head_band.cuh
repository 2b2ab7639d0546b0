// A warp's band of w's rows, times the tokens' terms.
//
// w goes from memory straight to the B operand. Lane 4 g + t loads octet t of a piece of row g,
// and the terms lie in the same order, so the order of K within a piece does not matter.
#pragma once

#include "cuda/ptx/cache.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/streaming.cuh"
#include "cuda/tokens/head_terms.cuh"

namespace onchip::cuda::head {

// If kWide, w's rows are made of aligned octets.
template <class Element, bool kWide>
class Band {
 public:
  __device__ Band(const Params& p, int64_t first_row) : p_(p), first_row_(first_row) {
    for (int tile = 0; tile < kBandTiles; ++tile) {
      const int64_t row = min(first_row + tile * kTileRows + quad(), p.n - 1);
      rows_[tile] = reinterpret_cast<const Element*>(address_in(p.w, row, 0));
    }
  }

  // L2 is coherent, so this is safe even while the preceding kernel writes w.
  __device__ void prefetch() const {
    for (int col = member() * kPieceCols; kWide && col < min(p_.k, kPrefetchCols);
         col += kQuadLanes * kPieceCols) {
      for (const Element* row : rows_) ptx::prefetch_l2(row + col);
    }
  }

  // By the chunk that begins at column `first`.
  __device__ void multiply(const Terms<Element>& terms, int first) {
#pragma unroll 1
    for (int col = 0; col < min(p_.chunk_cols, p_.k - first); col += kPieces * kPieceCols) {
      Step step;
      load(step, first + col);
#pragma unroll
      for (int group = 0; group < kMaxGroups; ++group) {
        if (group * kGroupTokens < p_.num_tokens) accumulate(step, terms, group, col);
      }
    }
  }

  // The same thread wrote the earlier chunks' share of each of its logits.
  __device__ void store(const Terms<Element>& terms, bool adds) const {
#pragma unroll
    for (int group = 0; group < kMaxGroups; ++group) {
      const int token = group * kGroupTokens + quad();
      if (token >= p_.num_tokens) break;
#pragma unroll
      for (int i = 0; i < 2 * kBandTiles; ++i) {
        const int64_t row = first_row_ + i / 2 * kTileRows + 2 * member() + i % 2;
        float* logit = address_in(p_.logits, token, row);
        if (row < p_.n) *logit = fmaf(sums_[group][i], terms.factor(token), adds ? *logit : 0);
      }
    }
  }

 private:
  static constexpr int kQuadLanes = kPieceCols / kOctet;
  static constexpr int kPieces = kWide ? kStepPieces : 1;
  using Step = uint4[kPieces][kBandTiles];

  __device__ static int quad() { return lane_index() / kQuadLanes; }
  __device__ static int member() { return lane_index() % kQuadLanes; }

  __device__ void load(Step& step, int first) const {
    const uint64_t policy = ptx::l2_policy(/*read_once=*/true);
    const int own = first + member() * kOctet;
#pragma unroll
    for (int tile = 0; tile < kBandTiles; ++tile) {
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        const int col = own + piece * kPieceCols;
        if constexpr (kWide) {
          step[piece][tile] = {};
          if (col < p_.k) step[piece][tile] = ptx::load_streaming(rows_[tile] + col, policy);
        } else {
          const int64_t stride = p_.w.col_stride;
          const auto [words] = gather_octet(rows_[tile] + col * stride, stride, p_.k - col);
          step[piece][tile] = {words[0], words[1], words[2], words[3]};
        }
      }
    }
  }

  // Tensor cores truncate as they add, so each step starts from zero.
  __device__ void accumulate(const Step& step, const Terms<Element>& terms, int group, int col) {
    const int token = min(group * kGroupTokens + quad(), p_.num_tokens - 1);
    const uint4* left = terms.fragment(token, col + member() * kOctet, 0);
    const uint4* right = terms.fragment(token, col + member() * kOctet, 1);
    float4 products[kBandTiles] = {};
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const int offset = piece * kPieceCols * kColBytes / kVectorBytes;
      for (int tile = 0; tile < kBandTiles; ++tile)
        ptx::mma<Element>(products[tile], left[offset], step[piece][tile].x, step[piece][tile].y);
      for (int tile = 0; tile < kBandTiles; ++tile)
        ptx::mma<Element>(products[tile], right[offset], step[piece][tile].z, step[piece][tile].w);
    }
    for (int tile = 0; tile < kBandTiles; ++tile) {
      sums_[group][2 * tile] += products[tile].x + products[tile].z;
      sums_[group][2 * tile + 1] += products[tile].y + products[tile].w;
    }
  }

  const Params& p_;
  const int64_t first_row_;
  const Element* rows_[kBandTiles];
  float sums_[kMaxGroups][2 * kBandTiles] = {};
};

}  // namespace onchip::cuda::head
