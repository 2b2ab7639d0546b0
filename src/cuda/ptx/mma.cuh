// Warp-level tensor-core products.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace onchip::cuda::ptx {

// c[16, 8] += a[16, 16] * b[16, 8]
template <class Element>
__device__ void mma(float4& c, uint4 a, uint32_t b0, uint32_t b1) {
#define ONCHIP_MMA(type)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)                           \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<Element, __half>) {
    ONCHIP_MMA("f16");
  } else {
    ONCHIP_MMA("bf16");
  }
#undef ONCHIP_MMA
}

// Of an 8 x 8 matrix of 16-bit values, of which lane 4 g + t has columns 2 t and 2 t + 1 of row g.
__device__ inline uint32_t transpose_matrix(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

}  // namespace onchip::cuda::ptx
