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
        stage_(last_) {}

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
      start(stage, !p_.loads_early);
    }
  }

  // Returns the stage of the team's next unit, and refills that of the one before.
  __device__ uint32_t next() {
    wait_for_oldest(p_.plan.num_stages);
    warp_.sync_team(p_);  // the unit has landed for all, and all have read the one before
    start(stage_, true);
    stage_ = stage_ == last_ ? first_ : stage_ + p_.plan.stage_bytes;
    return stage_;
  }

 private:
  __device__ void start(uint32_t stage, bool with_records) {
    if (with_records) records_.copy_next(stage);
    if (!Tile::scatters_x(p_)) x_.copy_next(stage);
    ptx::commit_copies();
  }

  // The instruction takes its count as a constant, so this bisects.
  template <int kLeast = kMinPortableStages, int kMost = kMaxStages>
  __device__ static void wait_for_oldest(int num_stages) {
    constexpr int kMiddle = (2 * kLeast + kMost) / 3;  // short rings are the most common
    if constexpr (kLeast == kMost) {
      ptx::wait_for_copies<kLeast - 2>();
    } else if (num_stages <= kMiddle) {
      wait_for_oldest<kLeast, kMiddle>(num_stages);
    } else {
      wait_for_oldest<kMiddle + 1, kMost>(num_stages);
    }
  }

  const Params& p_;
  const Warp& warp_;
  RecordCopier<Tile> records_;
  XCopier x_;
  const uint32_t first_;
  const uint32_t last_;
  uint32_t stage_;
};

}  // namespace onchip::cuda::linear_portable
