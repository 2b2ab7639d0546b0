// Copies and prefetches that steer the L2 cache.
#pragma once

#include <cstdint>

namespace onchip::cuda::ptx {

__device__ inline uint64_t l2_policy(bool read_once) {
  uint64_t policy;
  if (read_once) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
  return policy;
}

__device__ inline void bulk_copy(uint32_t to, const void* from, uint32_t num_bytes,
                                 uint32_t barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1], %2, [%3], %4;" ::"r"(to),
      "l"(from), "r"(num_bytes), "r"(barrier), "l"(policy)
      : "memory");
}

using Corner = int[5];

__device__ inline void load_box(uint32_t to, const void* map, const Corner& corner,
                                uint32_t barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;" ::"r"(to),
      "l"(map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(corner[4]),
      "r"(barrier), "l"(policy)
      : "memory");
}

__device__ inline void store_box(const void* map, int2 corner, uint32_t from, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group.L2::cache_hint [%0, {%1, %2}], [%3], "
      "%4;" ::"l"(map),
      "r"(corner.x), "r"(corner.y), "r"(from), "l"(policy)
      : "memory");
}

__device__ inline void store_box(const void* map, int4 corner, uint32_t from, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group.L2::cache_hint "
      "[%0, {%1, %2, %3, %4}], [%5], %6;" ::"l"(map),
      "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(corner.w), "r"(from), "l"(policy)
      : "memory");
}

__device__ inline void bulk_prefetch_l2(const void* from, uint32_t num_bytes, uint64_t policy) {
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(from),
               "r"(num_bytes), "l"(policy));
}

__device__ inline void prefetch_box_l2(const void* map, int4 corner) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(map),
               "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(corner.w));
}

__device__ inline void prefetch_box_l2(const void* map, const Corner& corner) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(map),
               "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(corner[4]));
}

__device__ inline void prefetch_tensor_map(const void* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}

__device__ inline void prefetch_l1(const void* from) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(from));
}

__device__ inline void prefetch_l2(const void* from) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
}

}  // namespace onchip::cuda::ptx
