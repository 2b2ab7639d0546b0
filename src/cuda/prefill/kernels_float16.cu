#include "cuda/prefill/kernel.cuh"

namespace onchip::cuda {

const void* float16_prefill_kernel(const PrefillKernel& kernel) {
  return find_prefill_kernel<__half>(kernel);
}

}  // namespace onchip::cuda
