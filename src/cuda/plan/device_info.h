// The facts about a GPU that plans depend on.
#pragma once

#include <array>

namespace onchip::cuda {

inline constexpr int kMaxClusterSize = 16;
inline constexpr int kPortableClusterSize = 8;

struct DeviceInfo {
  int index = 0;
  bool portable = false;    // runs the kernels that need neither clusters, bulk copies nor wgmma
  bool can_overlap = true;  // has programmatic dependent launch
  int num_sms = 0;
  int block_shared_bytes = 0;  // the most that one block can have
  int sm_shared_bytes = 0;
  int reserved_shared_bytes = 0;  // taken by the system from each block's share
  int l2_bytes = 0;
  double bytes_per_us = 0;  // peak rate of device memory
  // By cluster size: how many clusters fit with one block on each SM.
  std::array<int, kMaxClusterSize + 1> max_clusters{};

  // The most shared memory that leaves room for `num_blocks` blocks on an SM.
  [[nodiscard]] constexpr int shared_bytes_for(int num_blocks) const {
    return sm_shared_bytes / num_blocks - reserved_shared_bytes;
  }
};

}  // namespace onchip::cuda
