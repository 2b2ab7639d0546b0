// Plans for linear.
#pragma once

#include "tenstorrent/plan/plan.h"

namespace onchip::tenstorrent {

struct LinearShape {
  int64_t m;
  int64_t n;
  int32_t num_blocks;  // of K
};

// `split_k` is at most chip.cols. With 0 it is chosen by N and K alone, so that a row's bits never
// depend on M. None if L1 cannot take even one strip.
std::optional<Plan> plan_linear(const LinearShape& shape, int32_t split_k, const Chip& chip);

}  // namespace onchip::tenstorrent
