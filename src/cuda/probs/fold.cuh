// Folds probabilities over the queries, in a fixed order: over a thread's rows, its warp's lanes
// and the items of a head, and last the block's warps.
#pragma once

#include "cuda/device/score_tile.cuh"
#include "cuda/probs/head.cuh"
#include "cuda/ptx/shared.cuh"

namespace onchip::cuda {

template <Reduce kReduce, class T>
__device__ T fold_two(T a, T b) {
  return kReduce == Reduce::kSum ? a + b : ptx::max_or_nan(a, b);
}

// `Block::totals(warp)` is shared memory for kKeys doubles, and `Block::meet(parity)` a barrier for
// the consumers.
template <class Block, int kKeys, bool kGeneral, Reduce kReduce>
class KeyFolder {
 public:
  static constexpr int kCount = kKeys / kQuadLanes;

  __device__ explicit KeyFolder(const Block& block) : p_(block.p), block_(block) { clear_saved(); }

  // Overwrites the weights.
  __device__ void add(float (&weights)[kThreadRows][kCount], const float (&factors)[kThreadRows]) {
    float(&folded)[kCount] = weights[0];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      folded[i] = fold_two<kReduce>(weights[0][i] * factors[0], weights[1][i] * factors[1]);
    }
    if constexpr (!kFoldsLanesLast) fold_lanes(folded);
#pragma unroll
    for (int i = 0; i < kNumTotals; ++i) totals_[i] = fold_two<kReduce>(totals_[i], folded[i]);
    if (++num_added_ == kMostAdded) save();
  }

  // For all consumers together, once a head's items are added.
  __device__ void store(HeadIndex index) {
    save();
    const int num_threads = block_.num_consumer_threads();
    block_.meet(0);  // every warp's totals are there
    float* out = static_cast<float*>(p_.out) + index.offset(p_.out_strides);
    const int first_key = block_.first_key(0);
#pragma unroll 1
    for (int first = block_.warp * kWarpSize; first < kKeys; first += num_threads) {
      const int key = first + TilePlace::lane();
      double total = 0;
#pragma unroll 4
      for (int warp = 0; warp < num_threads / kWarpSize; ++warp) {
        total = fold_two<kReduce>(total, saved(warp)[key]);
      }
      const auto result = static_cast<float>(total);
      if (first_key + key < p_.num_keys) out[(first_key + key) * p_.out_strides.col] = result;
    }
    block_.meet(1);  // and have been read
    clear_saved();
  }

 private:
  static constexpr int kKept = kCount / 8;  // of a thread's keys, once its lanes are folded
  // Where registers allow, lanes are folded once for a head and not for each item.
  static constexpr bool kFoldsLanesLast = kKeys <= 128 && !kGeneral;
  static constexpr int kNumTotals = kFoldsLanesLast ? kCount : kKept;

  // Of items in fp32, before their rounding errors could add up.
  static constexpr int kMostAdded = 64;

  // Moves the totals to fp64 in shared memory.
  __device__ void save() {
    if constexpr (kFoldsLanesLast) fold_lanes(totals_);
    for (int i = 0; i < kKept; ++i)
      own_saved(i) = fold_two<kReduce>(own_saved(i), double{totals_[i]});
#pragma unroll
    for (float& total : totals_) total = 0;
    num_added_ = 0;
  }

  __device__ void clear_saved() const {
    for (int i = 0; i < kKept; ++i) own_saved(i) = 0;
  }

  __device__ double& own_saved(int i) const {
    const unsigned lane = TilePlace::fresh_lane();
    return saved(block_.warp)[lane / kQuadLanes * kKept * kQuadLanes + lane % kQuadLanes * 2 +
                              TilePlace::key_step(i)];
  }

  __device__ void fold_lanes(float (&folded)[kCount]) const {
    halve<kCount / 2, 16>(folded);
    halve<kCount / 4, 8>(folded);
    halve<kKept, 4>(folded);
  }

  // Of two lanes kDistance apart, one takes over the first kHalf keys and the other the next.
  template <int kHalf, int kDistance>
  __device__ void halve(float (&folded)[kCount]) const {
    const bool upper = (TilePlace::lane() & kDistance) != 0;
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      const float low = folded[i];
      const float high = folded[kHalf + i];
      folded[i] = fold_two<kReduce>(upper ? high : low,
                                    __shfl_xor_sync(~0U, upper ? low : high, kDistance));
    }
  }

  __device__ double* saved(int warp) const {
    return ptx::shared_pointer<double>(block_.totals(warp));
  }

  const ProbsTask& p_;
  const Block& block_;
  float totals_[kNumTotals] = {};
  int num_added_ = 0;
};

}  // namespace onchip::cuda
