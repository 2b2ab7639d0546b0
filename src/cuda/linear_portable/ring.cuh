// A team's ring of stages in shared memory. A stage holds one unit of x and of the block's tiles.
#pragma once

#include "cuda/linear_portable/copy.cuh"

namespace onchip::cuda::linear_portable {

template <class Tile>
class Ring {
 public:
  __device__ Ring(const Params& p, const Warp& warp)
      : p_(p),
        warp_(warp),
        records_(p, warp),
        x_(p, warp),
        first_(ptx::shared_base() + p.plan.ring_offset + warp.team * p.plan.team_bytes),
        last_(first_ + (p.plan.num_stages - 1) * p.plan.stage_bytes),
        free_(last_) {}

  // Starts all stages but the last. Returns once the preceding kernel has ended.
  __device__ void fill() {
    if (p_.loads_early) {
#pragma unroll 1
      for (uint32_t stage = first_; stage != last_; stage += p_.plan.stage_bytes) {
        records_.copy_next(stage);
      }
    }
    ptx::wait_for_preceding_kernel();
#pragma unroll 1
    for (uint32_t stage = first_; stage != last_; stage += p_.plan.stage_bytes) {
      if (!p_.loads_early) records_.copy_next(stage);
      x_.copy_next(stage);
      ptx::commit_copies();
    }
  }

  // Returns the stage of the team's next unit.
  __device__ uint32_t wait() const {
    static_assert(kMaxPortableStages == 3);
    if (p_.plan.num_stages == 2) ptx::wait_for_copies<0>();
    ptx::wait_for_copies<1>();
    warp_.sync_team(p_);  // the unit has landed for all, and all have read the one before
    return after(free_);
  }

  // Once after each wait: gives the stage of the unit before to a later one.
  __device__ void refill() {
    records_.copy_next(free_);
    x_.copy_next(free_);
    ptx::commit_copies();
    free_ = after(free_);
  }

 private:
  __device__ uint32_t after(uint32_t stage) const {
    return stage == last_ ? first_ : stage + p_.plan.stage_bytes;
  }

  const Params& p_;
  const Warp& warp_;
  RecordCopier<Tile> records_;
  XCopier<Tile> x_;
  const uint32_t first_;
  const uint32_t last_;
  uint32_t free_;
};

}  // namespace onchip::cuda::linear_portable
