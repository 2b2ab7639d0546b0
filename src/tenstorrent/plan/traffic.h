// The bytes that a plan of scores moves when nothing is hidden and there is no mask.
#pragma once

#include <cstdint>

#include "tenstorrent/plan/plan.h"

namespace onchip::tenstorrent {

struct Traffic {
  int64_t dram_bytes = 0;  // read and written
  int64_t noc_bytes = 0;   // those, and what cores receive from each other; semaphores aside
};

constexpr int32_t num_sweeps(const Split& split) { return split.holds != 0 ? 1 : 2; }

Traffic traffic_of(const Plan& plan);

// The same result in two programs: a bare product that is cut like `fused` and writes its scores
// to DRAM, and then `softmax`.
Traffic dedicated_traffic(const Plan& fused, const Plan& softmax);

}  // namespace onchip::tenstorrent
