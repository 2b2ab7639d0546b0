#include "cuda/linear/kernel_table.cuh"

namespace onchip::cuda {

const void* bfloat16_linear_kernel(const KernelVariant& variant) {
  return find_linear_kernel<__nv_bfloat16>(variant);
}

}  // namespace onchip::cuda
