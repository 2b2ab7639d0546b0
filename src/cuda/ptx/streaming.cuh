// Loads of memory that is read once.
#pragma once

#include <cstdint>

namespace onchip::cuda::ptx {

// 16 aligned bytes, which stay out of L1. A miss brings their neighbours into L2 with them.
__device__ inline uint4 load_streaming(const void* from, uint64_t policy) {
  uint4 value;
  asm volatile(
      "ld.global.L1::no_allocate.L2::cache_hint.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
      : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
      : "l"(from), "l"(policy));
  return value;
}

}  // namespace onchip::cuda::ptx
