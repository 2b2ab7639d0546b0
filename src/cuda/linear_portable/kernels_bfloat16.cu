#include "cuda/linear_portable/kernel.cuh"

namespace onchip::cuda::linear_portable {

const void* bfloat16_kernel(const PortableWarpTile& tile, int run_length) {
  return find_kernel<__nv_bfloat16>(tile, run_length);
}

}  // namespace onchip::cuda::linear_portable
