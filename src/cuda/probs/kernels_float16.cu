#include "cuda/probs/kernel.cuh"

namespace onchip::cuda {

const void* float16_probs_kernel(const ScoreTileKind& tile, bool folds) {
  return find_probs_kernel<__half>(tile, folds);
}

}  // namespace onchip::cuda
