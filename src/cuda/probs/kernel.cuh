// p = softmax(scale * q k^T + mask), written out or folded over the queries.
//
// Scores never leave the chip. The ranks of a cluster split the keys, and exchange only the maxima
// and sums of rows:
//
//                |  rank 0  |  rank 1  |  rank 2  |
//   team 0       |   scores of 64 queries, in registers   |  <->  maxima and sums  ->  p
//   team 1 ...   |          |          |          |
#pragma once

#include "cuda/probs/held.cuh"
#include "cuda/probs/load.cuh"
#include "cuda/probs/streamed.cuh"
#include "cuda/probs/transposed.cuh"

namespace onchip::cuda {

template <class Element, size_t kIndex, int kTeams = kProbsKernels[kIndex].max_teams>
__global__ void __launch_bounds__((kTeams + 1) * kTeamThreads, 1)
    attention_probs(const __grid_constant__ ProbsParams p) {
  constexpr ProbsKernel kKernel = kProbsKernels[kIndex];
  const ProbsBlock block(p);
  block.init_barriers<folds(kKernel.pass)>();
  if (block.team() == p.plan.schedule.teams) {
    ptx::give_up_registers<kTeams>();
    if constexpr (kKernel.transposes()) {
      if (block.warp % kGroupWarps == 2)
        load_column_stats<typename Team<Element, kKernel>::Tile>(p, block);
    }
    load_operands<kKernel>(p, block);
    ptx::wait_for_preceding_kernel();
    ptx::release_next_kernel();
  } else {
    ptx::take_registers<kTeams>();
    ptx::wait_for_preceding_kernel();
    if constexpr (kKernel.transposes()) {
      p.reduce == Reduce::kSum ? fold_transposed<Element, kKernel, Reduce::kSum>(p, block)
                               : fold_transposed<Element, kKernel, Reduce::kMax>(p, block);
    } else if constexpr (kKernel.streams) {
      run_streamed<Element, kKernel>(p, block);
    } else if constexpr (kKernel.pass == Pass::kProbs) {
      write_held<Element, kKernel>(p, block);
    } else if (p.reduce == Reduce::kSum) {
      fold_held<Element, kKernel, Reduce::kSum>(p, block);
    } else {
      fold_held<Element, kKernel, Reduce::kMax>(p, block);
    }
  }
}

template <class Element, size_t kIndex = 0>
const void* find_probs_kernel(const ProbsKernel& wanted) {
  if constexpr (kIndex == kProbsKernels.size()) {
    return nullptr;
  } else {
    constexpr ProbsKernel kKernel = kProbsKernels[kIndex];
    if (wanted != kKernel) return find_probs_kernel<Element, kIndex + 1>(wanted);
    return reinterpret_cast<const void*>(&attention_probs<Element, kIndex>);
  }
}

}  // namespace onchip::cuda
