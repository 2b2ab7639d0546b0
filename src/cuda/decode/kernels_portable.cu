#include "cuda/decode/kernel.cuh"

namespace onchip::cuda {

DecodeEntries row_decode_kernels(DType dtype, const DecodeKernel& kernel) {
  return find_decode_kernels<decode::RowRing>(dtype, kernel);
}

}  // namespace onchip::cuda
