// GPUs for the planners, which need none.
#pragma once

#include "cuda/plan/device_info.h"

namespace onchip::cuda {

inline constexpr DeviceInfo kH100{
    .num_sms = 132,
    .block_shared_bytes = 227 << 10,
    .sm_shared_bytes = 228 << 10,
    .reserved_shared_bytes = 1 << 10,
    .bytes_per_us = 3.35e6,
    .max_clusters = {0, 132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7}};

// The smallest slice of a partitioned H100.
inline constexpr DeviceInfo kSlice{.num_sms = 16,
                                   .block_shared_bytes = 227 << 10,
                                   .sm_shared_bytes = 228 << 10,
                                   .reserved_shared_bytes = 1 << 10,
                                   .bytes_per_us = 4e5,
                                   .max_clusters = {0, 16, 8, 5, 4, 3, 2, 2, 2}};

}  // namespace onchip::cuda
