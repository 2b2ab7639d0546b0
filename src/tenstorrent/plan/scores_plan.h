// Plans for softmax and attention's probabilities.
#pragma once

#include "tenstorrent/plan/plan.h"

namespace onchip::tenstorrent {

struct ScoresShape {
  int64_t num_heads = 1;
  int64_t num_queries = 0;
  int64_t num_keys = 0;
  int64_t head_dim = 0;  // 0 for softmax
  bool masked = false;
  int64_t heads_per_key_head = 1;
};

// Without `causal` all rows are alike, so any core can take any 32 of them as a head.
ScoresShape softmax_shape(int64_t num_rows, int64_t num_cols);

// None if L1 cannot take even one strip. The shape is not empty, and its sizes fit 31 bits.
std::optional<Plan> plan_scores(const ScoresShape& shape, const Chip& chip);

// The longest self-attention of one head whose exponentials stay in L1.
struct Capacity {
  int64_t at_once;
  int64_t in_bands;
};
Capacity capacity_of(const Chip& chip, int64_t head_dim);

}  // namespace onchip::tenstorrent
