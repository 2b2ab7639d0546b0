#include "cuda/linear/kernel_table.cuh"

namespace onchip::cuda {

const void* float16_linear_kernel(const KernelVariant& variant) {
  return find_linear_kernel<__half>(variant);
}

}  // namespace onchip::cuda
