// One block's place in the schedule, its operands and its shared memory.
#pragma once

#include "cuda/device/token_ring.cuh"
#include "cuda/probs/head.cuh"
#include "cuda/probs_portable/params.h"
#include "cuda/ptx/control.cuh"
#include "cuda/ptx/shared.cuh"

namespace onchip::cuda {

struct PortableBlock {
  const PortableProbsParams& p;
  int warp;
  int cluster;
  int rank;
  ScoreItem item;  // the first

  // Late queries see the most keys, so their clusters start first.
  __device__ explicit PortableBlock(const PortableProbsParams& p)
      : p(p),
        warp(ptx::uniform(threadIdx.x / kWarpSize)),
        cluster(p.plan.schedule.by_ranks.divide(gridDim.x - 1 - blockIdx.x)),
        rank(blockIdx.x - (p.plan.schedule.num_clusters - 1 - cluster) * p.plan.schedule.num_ranks),
        item(p.plan.schedule.item(items().begin)) {}

  __device__ Interval<int> items() const {
    return {p.plan.schedule.first_item(cluster), p.plan.schedule.first_item(cluster + 1)};
  }

  __device__ int num_consumer_threads() const { return blockDim.x; }
  __device__ void meet(uint32_t /*parity*/) const { __syncthreads(); }

  __device__ int first_key(int step) const { return p.plan.schedule.first_key(rank, step); }

  __device__ Tokens queries() const {
    return tokens_of(p.q, HeadIndex(p, item.head), p.rule.band.num_queries());
  }
  __device__ Tokens keys() const { return tokens_of(p.k, key_head_of(p, item.head), p.num_keys); }

  __device__ uint32_t ring() const { return ptx::shared_base(); }
  __device__ uint32_t kept() const { return ring() + p.plan.kept_offset; }
  __device__ uint32_t span() const { return results(warp); }
  __device__ uint32_t totals(int of_warp) const { return results(of_warp); }

 private:
  __device__ Tokens tokens_of(const TokenOperand& operand, HeadIndex index, int count) const {
    return {operand.data + index.offset(operand.strides), operand.strides.row, count, p.head_dim};
  }

  __device__ uint32_t results(int of_warp) const {
    return ring() + p.plan.results_offset + of_warp * p.plan.result_bytes;
  }
};

}  // namespace onchip::cuda
