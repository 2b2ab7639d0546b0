// Ordering among lanes, warps and kernels.
#pragma once

#include <cstdint>
#include <type_traits>

namespace onchip::cuda::ptx {

// True in one lane of a converged warp. Unlike `lane == 0`, it lets the compiler keep what follows
// on the uniform datapath, where bulk copies are issued.
__device__ inline bool elect_one() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

// For a value that is the same across the warp. It tells the compiler so, and that it is worth
// keeping.
template <class T>
__device__ T uniform(T value) {
  return __shfl_sync(~0U, value, 0);
}

// Has the values computed here, where the compiler would rather put that off until their use.
template <class... Words>
__device__ void compute_now(Words&... words) {
  const auto pin = [](auto& word) {
    if constexpr (sizeof(word) == 8) {
      asm volatile("" : "+l"(word));
    } else if constexpr (std::is_same_v<decltype(word), float&>) {
      asm volatile("" : "+f"(word));
    } else {
      asm volatile("" : "+r"(word));
    }
  };
  (pin(words), ...);
}

// Named barriers for part of a block: `num_threads` counts those that wait and those that signal.
__device__ inline void await(int name, int num_threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(num_threads) : "memory");
}

__device__ inline void signal(int name, int num_threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(num_threads) : "memory");
}

// A barrier for the block's first `num_threads` threads. Its name must be a constant, or the block
// takes all 16.
__device__ inline void sync_first(int num_threads) {
  asm volatile("bar.sync 1, %0;" ::"r"(num_threads) : "memory");
}

// Move registers from the one warpgroup that loads to at most kConsumers others, from 2 to 4. The
// kernel's launch bounds are for them all, and for one block on an SM.
template <int kConsumers, int kKept = kConsumers == 2 ? 24 : 32>
__device__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kKept));
}

template <int kConsumers, int kKept = kConsumers == 2 ? 24 : 32>
__device__ void take_registers() {
  constexpr int kTotal = 512 / (kConsumers + 1) / 8 * 8 * (kConsumers + 1);
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"((kTotal - kKept) / kConsumers / 8 * 8));
}

// Returns once the kernel ahead in the stream has ended and its writes are visible.
__device__ inline void wait_for_preceding_kernel() {
#if __CUDA_ARCH__ >= 900  // before that, kernels do not overlap
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once every block has called this or ended.
__device__ inline void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace onchip::cuda::ptx
