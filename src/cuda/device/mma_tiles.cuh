// Tiles of scores that one warp computes with mma.sync, for consecutive queries and the same keys.
// A lone tile waits for shared memory more than for the tensor cores; two share their keys' loads.
#pragma once

#include "cuda/device/score_tile.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/shared.cuh"

namespace onchip::cuda {

template <class Element, int kKeys, bool kGeneral, int kCount>
class MmaTiles {
 public:
  using Tile = ScoreTile<kKeys, kGeneral>;

  __device__ MmaTiles() {
#pragma unroll
    for (Tile& tile : tiles_) {
#pragma unroll
      for (int i = 0; i < Tile::kCount; ++i) tile.values[0][i] = tile.values[1][i] = 0;
    }
  }

  __device__ Tile& operator[](int index) { return tiles_[index]; }

  // Adds the product of swizzled chunks of the queries and the keys, which are zero past
  // `num_inputs`.
  __device__ void multiply(uint32_t q, uint32_t k, int num_inputs) {
    const unsigned lane = TilePlace::lane();
    q += swizzled(lane % 16, lane / 16 * kVectorBytes);
    k += swizzled(lane % 8 + lane / 16 * 8, lane / 8 % 2 * kVectorBytes);
    // Within a chunk the swizzle makes a step along the row an exclusive or.
    int offset = 0;
#pragma unroll 1
    do {
      multiply_step(q ^ offset, k ^ offset);
      multiply_step(q ^ (offset + kStepBytes), k ^ (offset + kStepBytes));
      offset += 2 * kStepBytes;
    } while (offset < min(2 * num_inputs, kChunkBytes));
  }

 private:
  static constexpr int kStepBytes = 32;

  __device__ void multiply_step(uint32_t q, uint32_t k) {
    uint4 queries[kCount];
    for (int t = 0; t < kCount; ++t)
      queries[t] = ptx::load_matrices(q + t * kWarpQueries * kChunkBytes);
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      const uint4 keys = ptx::load_matrices(k + key * kChunkBytes);
      for (int t = 0; t < kCount; ++t) {
        multiply_eight(tiles_[t], key, queries[t], keys.x, keys.y);
        multiply_eight(tiles_[t], key + 8, queries[t], keys.z, keys.w);
      }
    }
  }

  __device__ static void multiply_eight(Tile& tile, int first_key, uint4 queries, uint32_t low,
                                        uint32_t high) {
    float* upper = tile.values[0] + first_key / kQuadLanes;
    float* lower = tile.values[1] + first_key / kQuadLanes;
    float4 sums{upper[0], upper[1], lower[0], lower[1]};
    ptx::mma<Element>(sums, queries, low, high);
    upper[0] = sums.x;
    upper[1] = sums.y;
    lower[0] = sums.z;
    lower[1] = sums.w;
  }

  Tile tiles_[kCount];
};

}  // namespace onchip::cuda
