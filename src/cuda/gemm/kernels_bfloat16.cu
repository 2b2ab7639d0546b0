#include "cuda/gemm/kernel.cuh"

namespace onchip::cuda {

const void* bfloat16_gemm_kernel(const GemmTile& tile, int run_length) {
  return find_gemm_kernel<__nv_bfloat16>(tile, run_length);
}

}  // namespace onchip::cuda
