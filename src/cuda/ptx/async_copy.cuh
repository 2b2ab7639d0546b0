// Copies from global to shared memory that pass through no register. Each thread waits for its own.
#pragma once

#include <cstdint>

namespace onchip::cuda::ptx {

// 16 aligned bytes, past L1. Reads only the first `num_bytes`, and writes zeros for the rest.
__device__ inline void copy_async(uint32_t to, const void* from, uint32_t num_bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(num_bytes)
               : "memory");
}

// Copies if `wanted`, with no branch. Unless `exists`, it writes zeros and reads nothing.
__device__ inline void copy_async_if(bool wanted, uint32_t to, const void* from,
                                     bool exists = true) {
  asm volatile(
      "{ .reg .pred wanted, zero; setp.ne.b32 wanted, %2, 0; setp.eq.b32 zero, %3, 0;"
      "@wanted cp.async.cg.shared.global [%0], [%1], 16, zero; }" ::"r"(to),
      "l"(from), "r"(int{wanted}), "r"(int{exists})
      : "memory");
}

// Makes a group, which may be empty, of the thread's copies since the last call.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Returns once all but the thread's latest kPending groups have landed.
template <int kPending>
__device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace onchip::cuda::ptx
