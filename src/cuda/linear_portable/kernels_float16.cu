#include "cuda/linear_portable/kernel.cuh"

namespace onchip::cuda::linear_portable {

const void* float16_kernel(const PortableWarpTile& tile, int run_length) {
  return find_kernel<__half>(tile, run_length);
}

}  // namespace onchip::cuda::linear_portable
