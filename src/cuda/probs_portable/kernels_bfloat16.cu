#include "cuda/probs_portable/kernel.cuh"

namespace onchip::cuda {

const void* bfloat16_portable_probs_kernel(const PortableKernel& kernel) {
  return find_portable_probs_kernel<__nv_bfloat16>(kernel);
}

}  // namespace onchip::cuda
