#include "cuda/prefill/kernel.cuh"

namespace onchip::cuda {

const void* bfloat16_prefill_kernel(const PrefillKernel& kernel) {
  return find_prefill_kernel<__nv_bfloat16>(kernel);
}

}  // namespace onchip::cuda
