#include "cuda/decode/kernel.cuh"

namespace onchip::cuda {

DecodeEntries box_decode_kernels(DType dtype, const DecodeKernel& kernel) {
  return find_decode_kernels<decode::BoxRing>(dtype, kernel);
}

}  // namespace onchip::cuda
