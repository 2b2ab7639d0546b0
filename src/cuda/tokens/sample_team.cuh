// The blocks that share a row of logits: a cluster, or one block where there are none.
#pragma once

#include "cuda/plan/device_info.h"
#include "cuda/ptx/shared.cuh"
#include "cuda/tokens/warp_sums.cuh"

namespace onchip::cuda::sampler {

inline constexpr int kWarps = 32;
inline constexpr int kThreads = kWarps * kWarpSize;
inline constexpr int kMaxBlocks = kPortableClusterSize;

inline constexpr int kDigitBits = 8;
inline constexpr int kBins = 1 << kDigitBits;
// Logits crowd into few bins, so lanes add to different copies of each.
inline constexpr int kBinCopies = 16;

// One warp's sums take in all the bins, or all the team's warps.
static_assert(kBins == kWarpCols && kMaxBlocks * kWarps <= kWarpCols);

struct Shared {
  // A block may post its next message while another still reads the last, so they take turns.
  Mass inboxes[2][kMaxBlocks * kBins];
  // Shared memory has no 64-bit addition of its own.
  uint32_t low_words[kBins * kBinCopies];
  uint32_t high_words[kBins * kBinCopies];
  Mass bins[kBins];
  Crossing crossing;
};

__device__ inline Shared& shared() { return *ptx::shared_pointer<Shared>(ptx::shared_base()); }

class Team {
 public:
  __device__ explicit Team(int num_blocks) : num_blocks_(num_blocks) {
    sync();  // every block has started, so its inboxes exist
  }

  __device__ int num_blocks() const { return num_blocks_; }
  __device__ int num_warps() const { return num_blocks_ * kWarps; }
  __device__ int rank() const { return blockIdx.x % num_blocks_; }
  __device__ int warp() const { return rank() * kWarps + warp_index(); }
  __device__ int64_t row() const { return blockIdx.x / num_blocks_; }

  // To a slot of the inbox of block `rank`.
  __device__ void post(int rank, int slot, Mass value) const {
    Mass* address = &shared().inboxes[turn_][slot];
#if __CUDA_ARCH__ >= 900
    address = static_cast<Mass*>(__cluster_map_shared_rank(address, rank));
#endif
    *address = value;
  }

  // This block's inbox, once everything posted has arrived.
  __device__ const Mass* receive() {
    sync();
    turn_ ^= 1;
    return shared().inboxes[turn_ ^ 1];
  }

  // The value of each of the team's warps.
  __device__ const Mass* gather(Mass value) {
    if (lane_index() < num_blocks_) post(lane_index(), warp(), value);
    return receive();
  }

 private:
  __device__ void sync() const {
#if __CUDA_ARCH__ >= 900
    if (num_blocks_ > 1) {
      __cluster_barrier_arrive();
      return __cluster_barrier_wait();
    }
#endif
    __syncthreads();
  }

  const int num_blocks_;
  int turn_ = 0;
};

}  // namespace onchip::cuda::sampler
