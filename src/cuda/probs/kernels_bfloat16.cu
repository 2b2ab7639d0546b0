#include "cuda/probs/kernel.cuh"

namespace onchip::cuda {

const void* bfloat16_probs_kernel(const ScoreTileKind& tile, bool folds) {
  return find_probs_kernel<__nv_bfloat16>(tile, folds);
}

}  // namespace onchip::cuda
