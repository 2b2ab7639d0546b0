// Instantiates the softmax kernel for every type and tile.
#include "cuda/softmax/kernel.cuh"

namespace onchip::cuda {
namespace {

template <class Element, size_t kIndex = 0>
const void* find_kernel(const RowTile& tile) {
  if constexpr (kIndex == kRowTiles.size()) {
    return nullptr;
  } else {
    if (tile != kRowTiles[kIndex]) return find_kernel<Element, kIndex + 1>(tile);
    return reinterpret_cast<const void*>(&softmax_rows<Element, kIndex>);
  }
}

}  // namespace

const void* softmax_kernel(DType dtype, const RowTile& tile) {
  if (dtype == DType::kFloat32) return find_kernel<float>(tile);
  return dtype == DType::kFloat16 ? find_kernel<__half>(tile) : find_kernel<__nv_bfloat16>(tile);
}

}  // namespace onchip::cuda
