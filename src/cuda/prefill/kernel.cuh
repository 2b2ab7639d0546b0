// out = softmax(scale * q k^T + mask) v, for many queries, on Hopper.
//
// The tensor cores set the time, so the teams do as little else as they can: one warpgroup loads
// for all, peaks are raised only when they must be, and nothing in the loop guards against rare
// input. A warp that finds its result in doubt redoes those rows at the end.
#pragma once

#include "cuda/prefill/load.cuh"
#include "cuda/prefill/redo.cuh"
#include "cuda/prefill/team.cuh"

namespace onchip::cuda {
namespace prefill {

template <class Element, size_t kIndex, int kTeams = kPrefillKernels[kIndex].teams>
__global__ void __launch_bounds__((kTeams + 1) * kGroupThreads, 1)
    prefill_attend(const __grid_constant__ PrefillParams p) {
  constexpr PrefillKernel kKernel = kPrefillKernels[kIndex];
  constexpr int kLoaderRegisters = kTeams == 2 ? 40 : 32;
  const Block<kKernel> block;
  block.init_barriers();
  if (block.team() == kTeams) {
    ptx::give_up_registers<kTeams, kLoaderRegisters>();
    load_operands(p, block);
    ptx::wait_for_preceding_kernel();
    ptx::release_next_kernel();
  } else {
    ptx::take_registers<kTeams, kLoaderRegisters>();
    ptx::wait_for_preceding_kernel();
    ptx::release_next_kernel();
    Team<Element, kKernel> team(p, block);
    uint32_t doubted = 0;
    for_each_item<kKernel>(p, [&](const Item<kKernel>& item, unsigned round) {
      if (!team.run(item)) doubted |= 1U << round % 32;
    });
    team.leave();
    if (doubted != 0) redo_items<Element>(p, block, doubted);
  }
}

}  // namespace prefill

template <class Element, size_t kIndex = 0>
const void* find_prefill_kernel(const PrefillKernel& wanted) {
  if constexpr (kIndex == kPrefillKernels.size()) {
    return nullptr;
  } else {
    constexpr PrefillKernel kKernel = kPrefillKernels[kIndex];
    if (wanted != kKernel) return find_prefill_kernel<Element, kIndex + 1>(wanted);
    return reinterpret_cast<const void*>(&prefill::prefill_attend<Element, kIndex>);
  }
}

}  // namespace onchip::cuda
