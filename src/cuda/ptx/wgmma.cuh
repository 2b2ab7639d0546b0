// Warpgroup tensor-core products.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "cuda/layout/hardware.h"
#include "cuda/ptx/control.cuh"

namespace onchip::cuda::ptx {

// 16 inputs of every row in a swizzled stack of chunks, `offset` bytes past `address`.
__device__ inline uint64_t swizzled_operand(uint32_t address, int offset) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  const uint32_t start = (address & 0x3ffff) / 16 + offset / 16;
  return start | uint64_t{kSwizzleBytes / 16} << 32 | kSwizzle128;
}

inline constexpr int kWgmmaColumns = 128;

// The operands of a product with so many columns.
// clang-format off
#define ONCHIP_SUMS_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define ONCHIP_SUMS_48 ONCHIP_SUMS_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define ONCHIP_SUMS_64 ONCHIP_SUMS_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define ONCHIP_SUMS_96 \
  ONCHIP_SUMS_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define ONCHIP_SUMS_112 ONCHIP_SUMS_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define ONCHIP_SUMS_128 ONCHIP_SUMS_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
// clang-format on

// Starts 128 columns of d[64, ...] = a[64, 16] * b[128, 16]^T, plus d itself if kAdds.
// Lane 4 g + t of warp w has rows 16 w + g and 8 further on. Of each, value i is column
// 8 (i / 2) + 2 t + i % 2.
template <class Element, bool kAdds>
__device__ void wgmma(float* upper, float* lower, uint64_t a, uint64_t b) {
// clang-format off
#define ONCHIP_D4(use, i) use(upper[i]), use(upper[i + 1]), use(lower[i]), use(lower[i + 1])
#define ONCHIP_D16(use, i) \
  ONCHIP_D4(use, i), ONCHIP_D4(use, i + 2), ONCHIP_D4(use, i + 4), ONCHIP_D4(use, i + 6)
#define ONCHIP_WGMMA(type, use)                                                                    \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type " {"                   \
               ONCHIP_SUMS_128 "}, %64, %65, %66, 1, 1, 0, 0;"                                     \
               : ONCHIP_D16(use, 0), ONCHIP_D16(use, 8), ONCHIP_D16(use, 16), ONCHIP_D16(use, 24)  \
               : "l"(a), "l"(b), "n"(int{kAdds}))
  // clang-format on
  constexpr bool kHalf = std::is_same_v<Element, __half>;
  if constexpr (kHalf && kAdds) ONCHIP_WGMMA("f16", "+f");
  if constexpr (kHalf && !kAdds) ONCHIP_WGMMA("f16", "=f");
  if constexpr (!kHalf && kAdds) ONCHIP_WGMMA("bf16", "+f");
  if constexpr (!kHalf && !kAdds) ONCHIP_WGMMA("bf16", "=f");
#undef ONCHIP_D4
#undef ONCHIP_D16
#undef ONCHIP_WGMMA
}

// The same for 8 kTiles columns, with a in registers. Both a and each of d are as for mma.sync.
template <class Element, bool kAdds, int kTiles>
__device__ void wgmma(float4 (&d)[kTiles], uint4 a, uint64_t b) {
// clang-format off
#define ONCHIP_D4(use, i) use(d[i].x), use(d[i].y), use(d[i].z), use(d[i].w)
#define ONCHIP_D16(use, i) \
  ONCHIP_D4(use, i), ONCHIP_D4(use, i + 1), ONCHIP_D4(use, i + 2), ONCHIP_D4(use, i + 3)
#define ONCHIP_D_32(use) ONCHIP_D16(use, 0)
#define ONCHIP_D_48(use) ONCHIP_D_32(use), ONCHIP_D4(use, 4), ONCHIP_D4(use, 5)
#define ONCHIP_D_64(use) ONCHIP_D_32(use), ONCHIP_D16(use, 4)
#define ONCHIP_D_96(use) ONCHIP_D_64(use), ONCHIP_D16(use, 8)
#define ONCHIP_D_112(use) ONCHIP_D_96(use), ONCHIP_D4(use, 12), ONCHIP_D4(use, 13)
#define ONCHIP_D_128(use) ONCHIP_D_96(use), ONCHIP_D16(use, 12)
#define ONCHIP_WIDTH(n, inputs, type, use)                                                         \
  if constexpr (8 * kTiles == n)                                                                   \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {"              \
                 ONCHIP_SUMS_##n "}, " inputs ", 1, 1, 0;"                                         \
                 : ONCHIP_D_##n(use)                                                               \
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(int{kAdds}));
#define ONCHIP_WGMMA(type, use) {                                                                  \
  ONCHIP_WIDTH(32, "{%16, %17, %18, %19}, %20, %21", type, use)                                    \
  ONCHIP_WIDTH(48, "{%24, %25, %26, %27}, %28, %29", type, use)                                    \
  ONCHIP_WIDTH(64, "{%32, %33, %34, %35}, %36, %37", type, use)                                    \
  ONCHIP_WIDTH(96, "{%48, %49, %50, %51}, %52, %53", type, use)                                    \
  ONCHIP_WIDTH(112, "{%56, %57, %58, %59}, %60, %61", type, use)                                   \
  ONCHIP_WIDTH(128, "{%64, %65, %66, %67}, %68, %69", type, use) }
  // clang-format on
  static_assert(kTiles % 2 == 0 && kTiles != 2 && kTiles != 10 && 8 * kTiles <= kWgmmaColumns);
  constexpr bool kHalf = std::is_same_v<Element, __half>;
  if constexpr (kHalf && kAdds) ONCHIP_WGMMA("f16", "+f");
  if constexpr (kHalf && !kAdds) ONCHIP_WGMMA("f16", "=f");
  if constexpr (!kHalf && kAdds) ONCHIP_WGMMA("bf16", "+f");
  if constexpr (!kHalf && !kAdds) ONCHIP_WGMMA("bf16", "=f");
#undef ONCHIP_D4
#undef ONCHIP_D16
#undef ONCHIP_WIDTH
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

template <int kTiles>
__device__ void wgmma_wait(float4 (&d)[kTiles]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (float4& each : d) compute_now(each.x, each.y, each.z, each.w);
}

}  // namespace onchip::cuda::ptx
