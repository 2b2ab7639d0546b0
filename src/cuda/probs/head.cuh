// Where a head's rows lie in the operands, and in the scratch memory of key scores.
#pragma once

#include "cuda/device/score_tile.cuh"
#include "cuda/probs/task.h"

namespace onchip::cuda {

struct HeadIndex {
  int batch;
  int head;

  __device__ HeadIndex(const ProbsTask& p, int counted)
      : batch(p.by_batch_heads.divide(counted)), head(counted - batch * p.batch_heads) {}

  __device__ int64_t offset(const HeadStrides& strides) const {
    return batch * strides.batch + head * strides.head;
  }
};

__device__ inline HeadIndex key_head_of(const ProbsTask& p, int head) {
  HeadIndex index(p, head);
  index.head = p.by_group_heads.divide(index.head);
  return index;
}

__device__ inline int64_t mask_row(const ProbsTask& p, int head, int query) {
  return HeadIndex(p, head).offset(p.mask_strides) + query * p.mask_strides.row;
}

__device__ inline SavedStats* saved_stats(const ProbsTask& p, int head, int query) {
  return p.stats + int64_t{head} * p.rule.band.num_queries() + query;
}

template <bool kBiased>
__device__ void save_stats(const ProbsTask& p, int head, const TilePlace& place,
                           const RowStats<kBiased> (&rows)[kThreadRows]) {
  if (TilePlace::quad().member != 0) return;
  for (int r = 0; r < kThreadRows; ++r) {
    const int query = place.query(r);
    if (query >= p.rule.band.num_queries()) break;
    *saved_stats(p, head, query) = {rows[r].peak, rows[r].sum, rows[r].bias};
  }
}

template <bool kBiased>
__device__ RowStats<kBiased> load_stats(const ProbsTask& p, int head, int query) {
  const SavedStats saved = *saved_stats(p, head, min(query, p.rule.band.num_queries() - 1));
  return {saved.peak, saved.sum, kBiased ? saved.bias : 0};
}

}  // namespace onchip::cuda
