#include "cuda/softmax/kernel.cuh"

namespace onchip::cuda {

const void* portable_softmax_kernel(DType dtype, const RowTile& tile) {
  return find_softmax_kernel</*kPortable=*/true>(dtype, tile);
}

}  // namespace onchip::cuda
