// Brings tokens of q, k or v into shared memory with cp.async, as stacks of swizzled chunks. All
// the threads of a block take part, and a tile has a multiple of 16 tokens for each warp.
#pragma once

#include "cuda/layout/hardware.h"
#include "cuda/ptx/async_copy.cuh"

namespace onchip::cuda {

// One head's, each contiguous and aligned to 16 bytes.
struct Tokens {
  const uint16_t* first;
  int64_t stride;
  int count;
  int head_dim;
};

// Copies a tile a chunk at a time. What lies past the last token or input arrives as zeros.
class TileReader {
 public:
  __device__ TileReader(const Tokens& tokens, int first_token, int tile_tokens)
      : stride_(tokens.stride),
        head_dim_(tokens.head_dim),
        tile_tokens_(tile_tokens),
        from_(tokens.first + (first_token + own_token()) * stride_ + own_input()),
        tokens_left_(tokens.count - first_token - own_token()) {}

  __device__ bool has_more() const { return input_ < head_dim_; }

  __device__ void copy_chunk(uint32_t to) {
    const int end = input_ + own_input() < head_dim_ ? tokens_left_ : 0;
    to += swizzled(own_token(), 2 * own_input());
    int token = 0;
#pragma unroll 1
    do {
      const uint16_t* from = from_ + token * stride_;
#pragma unroll
      for (int i = 0; i < kWarpTokens; i += kStepTokens, from += kStepTokens * stride_) {
        ptx::copy_async((to ^ i % 8 * kVectorBytes) + (token + i) * kChunkBytes, from,
                        i < end - token ? kVectorBytes : 0);
      }
      token += blockDim.x / kWarpSize * kWarpTokens;
    } while (token < tile_tokens_);
    from_ += kChunkInputs;
    input_ += kChunkInputs;
  }

  // As [chunk][token][64 inputs].
  __device__ void copy_tile(uint32_t to) {
#pragma unroll 1
    for (; has_more(); to += tile_tokens_ * kChunkBytes) copy_chunk(to);
  }

  // Starts on the tile that lies so many tokens further on.
  __device__ void move_by(int num_tokens) {
    from_ += num_tokens * stride_ - input_;
    tokens_left_ -= num_tokens;
    input_ = 0;
  }

 private:
  // A warp takes 16 tokens at a time, in steps of 4.
  static constexpr int kWarpTokens = 16;
  static constexpr int kTokenLanes = kChunkBytes / kVectorBytes;
  static constexpr int kStepTokens = kWarpSize / kTokenLanes;

  __device__ static int own_token() {
    return threadIdx.x / kWarpSize * kWarpTokens + threadIdx.x % kWarpSize / kTokenLanes;
  }
  __device__ static int own_input() { return threadIdx.x % kTokenLanes * (kVectorBytes / 2); }

  const int64_t stride_;
  const int head_dim_;
  const int tile_tokens_;
  const uint16_t* from_;
  int tokens_left_;
  int input_ = 0;
};

// Tiles of tokens at even distances, walked once or twice.
struct TileWalk {
  int tile_tokens;
  int first_token;
  int step_tokens;
  int num_steps;
  int num_sweeps;
};

// Streams a walk's tiles through two or three stages, a chunk at a time.
class TokenRing {
 public:
  __device__ TokenRing(uint32_t address, int num_stages, const Tokens& tokens, const TileWalk& walk)
      : num_stages_(num_stages),
        walk_(walk),
        reader_(tokens, walk.first_token, walk.tile_tokens),
        tiles_left_(walk.num_sweeps * walk.num_steps),
        address_(address) {}

  __device__ bool has_more() const { return tiles_left_ > 0; }

  // Comes first. The thread's earlier copies land with the first chunk.
  __device__ void fill() {
#pragma unroll 1
    while (stage_ < num_stages_ - 1) refill();
  }

  // Returns where the next chunk is, and gives up the one before.
  __device__ uint32_t next() {
    if (num_stages_ == 2) ptx::wait_for_copies<0>();
    ptx::wait_for_copies<1>();
    __syncthreads();  // every thread's part of this chunk is there, and none reads the last
    refill();
    return address_;
  }

 private:
  // Moves on to the next stage too.
  __device__ void refill() {
    if (has_more()) {
      reader_.copy_chunk(address_);
      if (!reader_.has_more()) {
        const bool starts_over = --tiles_left_ == walk_.num_steps;
        reader_.move_by((starts_over ? 1 - walk_.num_steps : 1) * walk_.step_tokens);
      }
    }
    ptx::commit_copies();
    const int step = stage_ == num_stages_ - 1 ? -stage_ : 1;
    stage_ += step;
    address_ += step * walk_.tile_tokens * kChunkBytes;
  }

  const int num_stages_;
  const TileWalk walk_;
  TileReader reader_;
  int tiles_left_;  // to load
  uint32_t address_;
  int stage_ = 0;
};

}  // namespace onchip::cuda
