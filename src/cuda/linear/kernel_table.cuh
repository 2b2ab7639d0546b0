// Instantiates the kernel for every variant.
#pragma once

#include <array>

#include "cuda/layout/runs.h"
#include "cuda/linear/kernel.cuh"
#include "cuda/linear/kernel_table.h"

namespace onchip::cuda {

inline constexpr auto kVariants = [] {
  std::array<KernelVariant, kWarpTiles.size() * kRunLengths.size() * 6> variants{};
  auto next = variants.begin();
  for (const WarpTile tile : kWarpTiles) {
    for (const int run_length : kRunLengths) {
      for (const bool has_zeros : {false, true}) {
        for (const bool streams_x : {false, true})
          *next++ = {tile, run_length, has_zeros, streams_x, false};
        *next++ = {tile, run_length, has_zeros, true, true};
      }
    }
  }
  return variants;
}();

template <class Element, size_t kIndex = 0>
const void* find_linear_kernel(const KernelVariant& wanted) {
  if constexpr (kIndex == kVariants.size()) {
    return nullptr;
  } else if constexpr (!kVariants[kIndex].tile.serves(kVariants[kIndex].run_length)) {
    return find_linear_kernel<Element, kIndex + 1>(wanted);
  } else {
    constexpr KernelVariant kVariant = kVariants[kIndex];
    if (wanted != kVariant) return find_linear_kernel<Element, kIndex + 1>(wanted);
    using Variant =
        Tile<Element, kVariant.tile.token_tiles, kVariant.tile.row_tiles, kVariant.run_length,
             kVariant.has_zeros, kVariant.streams_x, kVariant.norms>;
    return reinterpret_cast<const void*>(&w4a16_split_k<Variant>);
  }
}

}  // namespace onchip::cuda
