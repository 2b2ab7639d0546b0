#include "cuda/probs/kernel.cuh"

namespace onchip::cuda {

const void* float16_probs_kernel(const ProbsKernel& kernel) {
  return find_probs_kernel<__half>(kernel);
}

}  // namespace onchip::cuda
