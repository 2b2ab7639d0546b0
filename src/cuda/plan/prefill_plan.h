// How Hopper's kernel for many queries is spread over the device.
//
// An item has 64 queries of one head for each team of four warps. A block stays on its SM, and
// takes one item in each round.
#pragma once

#include <array>
#include <vector>

#include "cuda/layout/hardware.h"
#include "cuda/plan/attention_items.h"
#include "cuda/plan/score_schedule.h"

namespace onchip::cuda {

inline constexpr int kMaxPrefillStages = 8;
inline constexpr int kStagingBytes = kWarpQueries * kChunkBytes;  // of a warp's results

// That one item may see. Tensor cores round their sums toward zero, which past this would miss the
// error bound for values with a mean.
constexpr int most_prefill_keys(bool is_half) { return is_half ? 9 << 14 : 9 << 17; }

struct PrefillKernel {
  int dim;  // of keys and values, padded with zeros
  int keys;
  int teams;
  bool general;

  bool operator==(const PrefillKernel&) const = default;

  // Shared memory: barriers, the teams' queries, the warps' staging, and a ring whose stages hold a
  // tile of keys and a tile of values in turn.
  [[nodiscard]] constexpr int query_bytes() const { return 2 * dim * kTileQueries; }
  [[nodiscard]] constexpr int stage_bytes() const { return 2 * dim * keys; }
  [[nodiscard]] constexpr int staging_offset() const {
    return kSwizzleBytes + teams * query_bytes();
  }
  [[nodiscard]] constexpr int ring_offset() const {
    return staging_offset() + teams * kGroupWarps * kStagingBytes;
  }
  [[nodiscard]] constexpr int num_stages() const {
    return stage_bytes() > 16 << 10 ? 4 : kMaxPrefillStages;
  }
  [[nodiscard]] constexpr int shared_bytes() const {
    return ring_offset() + num_stages() * stage_bytes();
  }
};

// More teams read each key less often, and fewer finish a small problem sooner.
inline constexpr std::array kPrefillKernels = {
    PrefillKernel{64, 128, 2, false}, PrefillKernel{64, 64, 4, false},
    PrefillKernel{64, 128, 2, true},  PrefillKernel{128, 128, 2, false},
    PrefillKernel{128, 64, 3, false}, PrefillKernel{128, 96, 2, true},
    PrefillKernel{256, 64, 2, false}, PrefillKernel{256, 64, 2, true}};

struct PrefillPlan {
  PrefillKernel kernel{};
  ItemOrder order;
  int num_blocks = 0;

  // Rounds run back and forth, which evens out costs that rise or fall. It may be past the last.
  [[nodiscard]] constexpr unsigned item_of(unsigned block, unsigned round) const {
    return round * num_blocks + (round % 2 == 0 ? block : num_blocks - 1 - block);
  }
};

std::vector<PrefillPlan> prefill_candidates(const AttentionShape& shape, const DeviceInfo& device);

double estimate_us(const PrefillPlan& plan, const AttentionShape& shape, const DeviceInfo& device);

}  // namespace onchip::cuda
