// Launches on the current device.
#pragma once

#include <cuda_runtime_api.h>

#include "core/status.h"
#include "cuda/plan/device_info.h"

namespace onchip::cuda {

struct Launch {
  const void* kernel = nullptr;
  dim3 grid{};
  int num_threads = 0;
  int cluster_size = 1;
  int shared_bytes = 0;
  bool overlap = false;  // programmatic dependent launch
  cudaStream_t stream = nullptr;
};

// How an SM's memory is split while a kernel runs. Loads that bypass shared memory wait in L1.
enum class Carveout { kShared, kCache };

// Lets `kernel` use all the shared memory and every cluster size. The limits are the same on every
// call, so threads cannot race on them.
Status lift_limits(const void* kernel, Carveout carveout, const DeviceInfo& device);

// The kernel takes one argument.
Status launch(const Launch& launch, const void* argument);

// An empty kernel that overlaps nothing: what follows it starts after all before it has ended.
Status launch_fence(cudaStream_t stream);

// Fills in device.max_clusters.
Status count_clusters(DeviceInfo& device);

}  // namespace onchip::cuda
