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

// 16 rows of such a stack as a transposed operand, whose chunks lie `chunk_stride` bytes apart.
__device__ inline uint64_t transposed_operand(uint32_t address, int offset, int chunk_stride) {
  return swizzled_operand(address, offset + (chunk_stride << 16));  // the stride is the next field
}

inline constexpr int kWgmmaColumns = 128;

// Starts d[64, kColumns] = a[64, 16] * b[kColumns, 16]^T, plus d itself if kAdds. `a` is an operand
// in shared memory, or registers as for mma.sync. `d(i)` is the thread's sum i, four for every
// eight columns, also as for mma.sync.
template <class Element, int kColumns, bool kAdds, bool kTransposed = false, class Sum, class A>
__device__ void wgmma_into(Sum d, A a, uint64_t b) {
// clang-format off
#define ONCHIP_SUMS_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define ONCHIP_SUMS_48 ONCHIP_SUMS_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define ONCHIP_SUMS_64 ONCHIP_SUMS_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define ONCHIP_SUMS_96 \
  ONCHIP_SUMS_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define ONCHIP_SUMS_112 ONCHIP_SUMS_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define ONCHIP_SUMS_128 ONCHIP_SUMS_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define ONCHIP_D4(use, i) use(d(i)), use(d(i + 1)), use(d(i + 2)), use(d(i + 3))
#define ONCHIP_D8(use, i) ONCHIP_D4(use, i), ONCHIP_D4(use, i + 4)
#define ONCHIP_D_32(use) ONCHIP_D8(use, 0), ONCHIP_D8(use, 8)
#define ONCHIP_D_48(use) ONCHIP_D_32(use), ONCHIP_D8(use, 16)
#define ONCHIP_D_64(use) ONCHIP_D_48(use), ONCHIP_D8(use, 24)
#define ONCHIP_D_96(use) ONCHIP_D_64(use), ONCHIP_D8(use, 32), ONCHIP_D8(use, 40)
#define ONCHIP_D_112(use) ONCHIP_D_96(use), ONCHIP_D8(use, 48)
#define ONCHIP_D_128(use) ONCHIP_D_112(use), ONCHIP_D8(use, 56)
#define ONCHIP_START(n, type) \
  "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" ONCHIP_SUMS_##n "}, "
// The numbers are those of the operands that follow the sums.
#define ONCHIP_WIDTH(n, i0, i1, i2, i3, i4, i5, i6, type, use)                                     \
  if constexpr (kColumns == n && std::is_same_v<A, uint4>)                                         \
    asm volatile(ONCHIP_START(n, type) "{%" #i3 ", %" #i4 ", %" #i5 ", %" #i6 "}, %" #i0           \
                 ", %" #i1 ", 1, 1, %" #i2 ";"                                                     \
                 : ONCHIP_D_##n(use)                                                               \
                 : "l"(b), "n"(int{kAdds}), "n"(int{kTransposed}),                                 \
                   "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w));                                        \
  else if constexpr (kColumns == n)                                                                \
    asm volatile(ONCHIP_START(n, type) "%" #i3 ", %" #i0 ", %" #i1 ", 1, 1, 0, %" #i2 ";"          \
                 : ONCHIP_D_##n(use)                                                               \
                 : "l"(b), "n"(int{kAdds}), "n"(int{kTransposed}), "l"(a));
#define ONCHIP_WGMMA(type, use) {                                                                  \
  ONCHIP_WIDTH(32, 16, 17, 18, 19, 20, 21, 22, type, use)                                          \
  ONCHIP_WIDTH(48, 24, 25, 26, 27, 28, 29, 30, type, use)                                          \
  ONCHIP_WIDTH(64, 32, 33, 34, 35, 36, 37, 38, type, use)                                          \
  ONCHIP_WIDTH(96, 48, 49, 50, 51, 52, 53, 54, type, use)                                          \
  ONCHIP_WIDTH(112, 56, 57, 58, 59, 60, 61, 62, type, use)                                         \
  ONCHIP_WIDTH(128, 64, 65, 66, 67, 68, 69, 70, type, use) }
  // clang-format on
  static_assert(kColumns % 16 == 0 && kColumns != 16 && kColumns != 80 &&
                kColumns <= kWgmmaColumns);
  constexpr bool kHalf = std::is_same_v<Element, __half>;
  if constexpr (kHalf && kAdds) ONCHIP_WGMMA("f16", "+f");
  if constexpr (kHalf && !kAdds) ONCHIP_WGMMA("f16", "=f");
  if constexpr (!kHalf && kAdds) ONCHIP_WGMMA("bf16", "+f");
  if constexpr (!kHalf && !kAdds) ONCHIP_WGMMA("bf16", "=f");
#undef ONCHIP_START
#undef ONCHIP_WIDTH
#undef ONCHIP_WGMMA
}

// Lane 4 g + t of warp w has rows 16 w + g and 8 further on. Of each, value i is column
// 8 (i / 2) + 2 t + i % 2.
template <class Element, bool kAdds, int kColumns = kWgmmaColumns, bool kTransposed = false,
          class A>
__device__ void wgmma(float* upper, float* lower, A a, uint64_t b) {
  wgmma_into<Element, kColumns, kAdds, kTransposed>(
      [=](int i) -> float& { return (i % 4 < 2 ? upper : lower)[i / 4 * 2 + i % 2]; }, a, b);
}

template <class Element, bool kAdds, int kTiles>
__device__ void wgmma(float4 (&d)[kTiles], uint4 a, uint64_t b) {
  const auto sum = [&](int i) -> float& {
    float4& four = d[i / 4];
    return i % 4 < 2 ? (i % 2 == 0 ? four.x : four.y) : (i % 2 == 0 ? four.z : four.w);
  };
  wgmma_into<Element, 8 * kTiles, kAdds>(sum, a, b);
}

// Comes between other uses of d and a product.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Returns once every committed product but the latest kPending is in d.
template <int kPending = 0, int kCount>
__device__ void wgmma_wait(float (&d)[2][kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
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
