// A barrier in shared memory that counts arrivals and copied bytes.
#pragma once

#include <cuda/ptx>

#include <cstdint>

#include "cuda/ptx/shared.cuh"

namespace onchip::cuda {

namespace isa = ::cuda::ptx;

struct Barrier {
  uint32_t address;

  __device__ uint64_t* word() const { return ptx::shared_pointer<uint64_t>(address); }

  __device__ void init(uint32_t num_arrivals) const { isa::mbarrier_init(word(), num_arrivals); }

  __device__ void arrive() const { isa::mbarrier_arrive(word()); }

  // Hands memory that this thread has loaded from back to the copy engine. A plain arrival can
  // overtake loads that wait behind another block's, and they would then read the next copy.
  __device__ void arrive_after_loads() const {
    isa::fence_proxy_async(isa::space_shared);
    arrive();
  }

  __device__ void arrive_expecting(uint32_t num_bytes) const {
    isa::mbarrier_arrive_expect_tx(isa::sem_release, isa::scope_cta, isa::space_shared, word(),
                                   num_bytes);
  }

  __device__ void wait(uint32_t parity) const {
    while (!isa::mbarrier_try_wait_parity(word(), parity)) {
    }
  }
};

// A place in a ring of barriers, and the parity of the round.
struct Cursor {
  int stage = 0;
  uint32_t parity = 0;

  __device__ void advance(int num_stages) {
    if (++stage < num_stages) return;
    stage = 0;
    parity ^= 1;
  }
};

// Makes this thread's init() calls visible to the copy engine and the cluster.
__device__ inline void publish_barriers() {
  isa::fence_mbarrier_init(isa::sem_release, isa::scope_cluster);
}

}  // namespace onchip::cuda
