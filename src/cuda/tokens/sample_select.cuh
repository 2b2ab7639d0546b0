// Where top-k or top-p cuts a row, found a digit of the key at a time from histograms.
#pragma once

#include "cuda/tokens/sample_row.cuh"

namespace onchip::cuda::sampler {

// Bin 0 holds the largest digit, so that running sums go from the likeliest token down.
__device__ inline int bin_of(uint32_t key, int shift) { return ~key >> shift & (kBins - 1); }

__device__ inline void clear_bins() {
  for (int i = threadIdx.x; i < kBins * kBinCopies; i += kThreads)
    shared().low_words[i] = shared().high_words[i] = 0;
}

__device__ inline void add_to_bin(int bin, Mass mass) {
  const int slot = bin * kBinCopies + threadIdx.x % kBinCopies;
  const auto low = static_cast<uint32_t>(mass);
  const bool carries = atomicAdd(&shared().low_words[slot], low) > ~low;
  const auto high = static_cast<uint32_t>(mass >> 32) + carries;
  if (high != 0) atomicAdd(&shared().high_words[slot], high);
}

// Over the copies and the team's blocks, into shared().bins.
__device__ inline void merge_bins(Team& team) {
  constexpr int kLanes = kThreads / kBins;  // for each bin
  constexpr int kLaneCopies = kBinCopies / kLanes;
  __syncthreads();  // the copies are complete
  Mass sum = 0;
  for (int i = 0; i < kLaneCopies; ++i) {
    const int slot = threadIdx.x * kLaneCopies + i;
    sum += Mass{shared().high_words[slot]} << 32 | shared().low_words[slot];
  }
  for (int distance = 1; distance < kLanes; distance *= 2)
    sum += __shfl_xor_sync(~0U, sum, distance);
  for (int rank = threadIdx.x % kLanes; rank < team.num_blocks(); rank += kLanes)
    team.post(rank, team.rank() * kBins + threadIdx.x / kLanes, sum);

  const Mass* inbox = team.receive();
  if (threadIdx.x < kBins) {
    sum = 0;
    for (int rank = 0; rank < team.num_blocks(); ++rank) sum += inbox[rank * kBins + threadIdx.x];
    shared().bins[threadIdx.x] = sum;
  }
  __syncthreads();  // the bins are complete
}

// A goal of 0 stands for this share of all the bins.
__device__ inline Crossing find_bin(Mass goal, double share) {
  if (warp_index() == 0) {
    const WarpSums sums([](int i) { return shared().bins[lane_index() * kOctet + i]; });
    const Crossing crossing = sums.reach(goal != 0 ? goal : share_of(sums.total(), share));
    if (lane_index() == 0) shared().crossing = crossing;
  }
  clear_bins();
  __syncthreads();  // the crossing is known, and the copies are clear for the next digit
  return shared().crossing;
}

enum class Cut { kTopK, kTopP };

// The least key to keep, of the tokens that `masses` keeps. The bins must be clear.
__device__ inline uint32_t least_key(Team& team, const Row& row, const Masses& masses, Cut cut) {
  const Sampling& sampling = masses.p.sampling;
  Mass goal = cut == Cut::kTopK ? sampling.top_k : 0;
  uint32_t prefix = 0;
#pragma unroll 1
  for (int shift = 32 - kDigitBits; shift >= 0; shift -= kDigitBits) {
    row.sweep(team.warp(), [&](const Octet& logits, int /*token*/) {
#pragma unroll
      for (int i = 0; i < kOctet; ++i) {
        const uint32_t key = key_of(logits[i]);
        if ((key ^ prefix) >> shift >= kBins || !masses.keeps(logits[i])) continue;
        add_to_bin(bin_of(key, shift), cut == Cut::kTopK ? 1 : masses.of(logits[i]));
      }
    });
    merge_bins(team);
    const Crossing crossing = find_bin(goal, sampling.top_p);
    prefix |= static_cast<uint32_t>(kBins - 1 - crossing.index) << shift;
    if (crossing.exact) break;  // the whole bin is kept
    goal = crossing.left;
  }
  return max(prefix, masses.least);
}

}  // namespace onchip::cuda::sampler
