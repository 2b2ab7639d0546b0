#include "cuda/runtime/launch.h"

#include <array>
#include <set>

#include "cuda/runtime/error.h"

namespace onchip::cuda {
namespace {

__global__ void empty_kernel() {}

const void* empty() { return reinterpret_cast<const void*>(&empty_kernel); }

using Attributes = std::array<cudaLaunchAttribute, 2>;

cudaLaunchConfig_t config_of(const Launch& launch, Attributes& attributes) {
  unsigned count = 0;
  if (launch.cluster_size > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(launch.cluster_size), 1, 1};
  }
  if (launch.overlap) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  return {.gridDim = launch.grid,
          .blockDim = dim3(launch.num_threads),
          .dynamicSmemBytes = static_cast<size_t>(launch.shared_bytes),
          .stream = launch.stream,
          .attrs = attributes.data(),
          .numAttrs = count};
}

}  // namespace

Status lift_limits(const void* kernel, Carveout carveout, const DeviceInfo& device) {
  thread_local std::set<std::pair<int, const void*>> lifted;
  if (lifted.contains({device.index, kernel})) return Status::ok();
  const auto set = [&](cudaFuncAttribute attribute, int value) {
    return status_of(cudaFuncSetAttribute(kernel, attribute, value), "configure a kernel");
  };
  ONCHIP_TRY(set(cudaFuncAttributeMaxDynamicSharedMemorySize, device.block_shared_bytes));
  if (!device.portable) ONCHIP_TRY(set(cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  // Kernels can share an SM only if they agree on its split.
  if (carveout == Carveout::kShared) {
    ONCHIP_TRY(set(cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared));
  }
  lifted.insert({device.index, kernel});
  return Status::ok();
}

Status launch(const Launch& launch, const void* argument) {
  Attributes attributes;
  const cudaLaunchConfig_t config = config_of(launch, attributes);
  void* arguments[] = {const_cast<void*>(argument)};
  return status_of(cudaLaunchKernelExC(&config, launch.kernel, arguments), "launch a kernel");
}

Status launch_fence(cudaStream_t stream) {
  return launch({.kernel = empty(), .num_threads = 1, .stream = stream}, nullptr);
}

Status count_clusters(DeviceInfo& device) {
  ONCHIP_TRY(lift_limits(empty(), Carveout::kShared, device));
  device.max_clusters[1] = device.num_sms;
  for (int size = 2; size <= kMaxClusterSize && !device.portable; ++size) {
    Attributes attributes;
    const cudaLaunchConfig_t config = config_of({.grid = dim3(size),
                                                 .num_threads = 32,
                                                 .cluster_size = size,
                                                 .shared_bytes = device.block_shared_bytes},
                                                attributes);
    // An error means that this device has no room for such a cluster.
    if (cudaOccupancyMaxActiveClusters(&device.max_clusters[size], empty(), &config) !=
        cudaSuccess) {
      cudaGetLastError();
      device.max_clusters[size] = 0;
    }
  }
  return Status::ok();
}

}  // namespace onchip::cuda
