#include "cuda/softmax/kernel.cuh"

namespace onchip::cuda {

const void* hopper_softmax_kernel(DType dtype, const RowTile& tile) {
  return find_softmax_kernel</*kPortable=*/false>(dtype, tile);
}

}  // namespace onchip::cuda
