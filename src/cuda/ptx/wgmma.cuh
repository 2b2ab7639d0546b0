// Warpgroup tensor-core products, with both operands in shared memory.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "cuda/layout/hardware.h"

namespace onchip::cuda::ptx {

// 16 inputs of every row in a swizzled stack of chunks, `offset` bytes past `address`.
__device__ inline uint64_t swizzled_operand(uint32_t address, int offset) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  const uint32_t start = (address & 0x3ffff) / 16 + offset / 16;
  return start | uint64_t{kSwizzleBytes / 16} << 32 | kSwizzle128;
}

inline constexpr int kWgmmaColumns = 128;

// Starts 128 columns of d[64, ...] = a[64, 16] * b[128, 16]^T, plus d itself if kAdds.
// Lane 4 g + t of warp w has rows 16 w + g and 8 further on. Of each, value i is column
// 8 (i / 2) + 2 t + i % 2.
template <class Element, bool kAdds>
__device__ void wgmma(float* upper, float* lower, uint64_t a, uint64_t b) {
// clang-format off
#define ONCHIP_TEN(t) \
  "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9, "
#define ONCHIP_D4(use, i) use(upper[i]), use(upper[i + 1]), use(lower[i]), use(lower[i + 1])
#define ONCHIP_D16(use, i) \
  ONCHIP_D4(use, i), ONCHIP_D4(use, i + 2), ONCHIP_D4(use, i + 4), ONCHIP_D4(use, i + 6)
#define ONCHIP_WGMMA(type, use)                                                                    \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type " {"                   \
               ONCHIP_TEN() ONCHIP_TEN(1) ONCHIP_TEN(2) ONCHIP_TEN(3) ONCHIP_TEN(4) ONCHIP_TEN(5)  \
               "%60, %61, %62, %63}, %64, %65, %66, 1, 1, 0, 0;"                                   \
               : ONCHIP_D16(use, 0), ONCHIP_D16(use, 8), ONCHIP_D16(use, 16), ONCHIP_D16(use, 24)  \
               : "l"(a), "l"(b), "n"(int{kAdds}))
  // clang-format on
  constexpr bool kHalf = std::is_same_v<Element, __half>;
  if constexpr (kHalf && kAdds) ONCHIP_WGMMA("f16", "+f");
  if constexpr (kHalf && !kAdds) ONCHIP_WGMMA("f16", "=f");
  if constexpr (!kHalf && kAdds) ONCHIP_WGMMA("bf16", "+f");
  if constexpr (!kHalf && !kAdds) ONCHIP_WGMMA("bf16", "=f");
#undef ONCHIP_TEN
#undef ONCHIP_D4
#undef ONCHIP_D16
#undef ONCHIP_WGMMA
}

// Comes between other uses of d and a product.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Returns once every committed product is in d.
template <int kCount>
__device__ void wgmma_wait(float (&d)[2][kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (int i = 0; i < 2 * kCount; ++i) asm volatile("" : "+f"(d[i % 2][i / 2]));
}

}  // namespace onchip::cuda::ptx
