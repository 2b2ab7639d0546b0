#include "cuda/gemm/kernel.cuh"

namespace onchip::cuda {

const void* float16_gemm_kernel(const GemmTile& tile, int run_length) {
  return find_gemm_kernel<__half>(tile, run_length);
}

}  // namespace onchip::cuda
