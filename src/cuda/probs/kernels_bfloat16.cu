#include "cuda/probs/kernel.cuh"

namespace onchip::cuda {

const void* bfloat16_probs_kernel(const ProbsKernel& kernel) {
  return find_probs_kernel<__nv_bfloat16>(kernel);
}

}  // namespace onchip::cuda
