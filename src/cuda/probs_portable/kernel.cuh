// p = softmax(scale * q k^T + mask), written out or folded over the queries, with mma.sync.
//
// Scores never leave the chip, and each is computed twice: for its row's maximum and sum, and then
// for its probability.
//
//   probabilities:  KeySweeper (stats, write)
//   key scores:     KeySweeper (stats, save)  ->  QueryFolder
//
// Where the queries cannot fill the device, ranks split the keys, and the sweeper takes two
// launches that relay the stats.
#pragma once

#include "cuda/probs_portable/fold.cuh"
#include "cuda/probs_portable/sweep.cuh"

namespace onchip::cuda {

template <class Element, size_t kIndex, int kRegisters = kPortableKernels[kIndex].registers>
__global__ void __maxnreg__(kRegisters)
    portable_probs(const __grid_constant__ PortableProbsParams p) {
  constexpr PortableKernel kKernel = kPortableKernels[kIndex];
  const PortableBlock block(p);
  std::conditional_t<kKernel.folds, QueryFolder<Element, kKernel>, KeySweeper<Element, kKernel>>
      work(block);
  ptx::wait_for_preceding_kernel();
  ptx::release_next_kernel();
  work.run();
}

template <class Element, size_t kIndex = 0>
const void* find_portable_probs_kernel(const PortableKernel& wanted) {
  if constexpr (kIndex == kPortableKernels.size()) {
    return nullptr;
  } else {
    if (wanted != kPortableKernels[kIndex])
      return find_portable_probs_kernel<Element, kIndex + 1>(wanted);
    return reinterpret_cast<const void*>(&portable_probs<Element, kIndex>);
  }
}

}  // namespace onchip::cuda
