// Running sums over a warp's values, an octet in each lane. They are integers, so no order of
// addition changes them.
#pragma once

#include "cuda/tokens/octet.cuh"

namespace onchip::cuda::sampler {

using Mass = unsigned long long;  // as CUDA's intrinsics spell it

// The first value at which the running sum reaches a goal.
struct Crossing {
  int index;
  bool exact;  // it reaches the goal and no more
  Mass left;   // of the goal, after the values before it
};

// At least 1, so that a value of no mass never reaches it.
__device__ inline Mass share_of(Mass total, double share) {
  return min(max(__double2ull_ru(share * static_cast<double>(total)), Mass{1}), total);
}

class WarpSums {
 public:
  // `value(i)` is this lane's value i.
  template <class Value>
  __device__ explicit WarpSums(const Value& value) {
    Mass own = 0;
#pragma unroll
    for (int i = 0; i < kOctet; ++i) own += values_[i] = value(i);
    Mass through = own;
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const Mass below = __shfl_up_sync(~0U, through, distance);
      if (lane_index() >= distance) through += below;
    }
    before_ = through - own;
    total_ = __shfl_sync(~0U, through, kWarpSize - 1);
  }

  __device__ Mass total() const { return total_; }

  // For a goal from 1 to the total.
  __device__ Crossing reach(Mass goal) const {
    Crossing own{};
    Mass sum = before_;
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      if (sum < goal) own = {lane_index() * kOctet + i, sum + values_[i] == goal, goal - sum};
      sum += values_[i];
    }
    const int lane = __popc(__ballot_sync(~0U, sum < goal));
    return {__shfl_sync(~0U, own.index, lane), __shfl_sync(~0U, int{own.exact}, lane) != 0,
            __shfl_sync(~0U, own.left, lane)};
  }

 private:
  Mass values_[kOctet];
  Mass before_;
  Mass total_;
};

}  // namespace onchip::cuda::sampler
