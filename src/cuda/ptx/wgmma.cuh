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

// Starts 128 columns of d[64, ...] = a[64, 16] * b[128, 16]^T, plus d itself unless `adds` is 0.
// Lane 4 g + t of warp w has rows 16 w + g and 8 further on. Of each, value i is column
// 8 (i / 2) + 2 t + i % 2.
template <class Element>
__device__ void wgmma(float* upper, float* lower, uint64_t a, uint64_t b, int adds) {
// clang-format off
#define ONCHIP_TEN(t) \
  "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9, "
#define ONCHIP_D4(i) "+f"(upper[i]), "+f"(upper[i + 1]), "+f"(lower[i]), "+f"(lower[i + 1])
#define ONCHIP_D16(i) ONCHIP_D4(i), ONCHIP_D4(i + 2), ONCHIP_D4(i + 4), ONCHIP_D4(i + 6)
#define ONCHIP_WGMMA(type)                                                                       \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %66, 0;"                                          \
               "wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type " {"                 \
               ONCHIP_TEN() ONCHIP_TEN(1) ONCHIP_TEN(2) ONCHIP_TEN(3) ONCHIP_TEN(4) ONCHIP_TEN(5) \
               "%60, %61, %62, %63}, %64, %65, p, 1, 1, 0, 0; }"                                 \
               : ONCHIP_D16(0), ONCHIP_D16(8), ONCHIP_D16(16), ONCHIP_D16(24)                    \
               : "l"(a), "l"(b), "r"(adds))
  // clang-format on
  if constexpr (std::is_same_v<Element, __half>) {
    ONCHIP_WGMMA("f16");
  } else {
    ONCHIP_WGMMA("bf16");
  }
#undef ONCHIP_TEN
#undef ONCHIP_D4
#undef ONCHIP_D16
#undef ONCHIP_WGMMA
}

// Keeps the compiler from moving uses of d across this point.
template <int kCount>
__device__ void pin(float (&d)[2][kCount]) {
#pragma unroll
  for (int i = 0; i < 2 * kCount; ++i) asm volatile("" : "+f"(d[i % 2][i / 2]));
}

// Comes between other uses of d and a product.
template <int kCount>
__device__ void wgmma_fence(float (&d)[2][kCount]) {
  pin(d);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Returns once every committed product is in d.
template <int kCount>
__device__ void wgmma_wait(float (&d)[2][kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(d);
}

}  // namespace onchip::cuda::ptx
