#include "cuda/probs_portable/kernel.cuh"

namespace onchip::cuda {

const void* float16_portable_probs_kernel(const PortableKernel& kernel) {
  return find_portable_probs_kernel<__half>(kernel);
}

}  // namespace onchip::cuda
