// Finding and selecting GPUs.
#pragma once

#include <cuda.h>

#include <optional>
#include <string>

#include "core/status.h"
#include "cuda/plan/device_info.h"

namespace onchip::cuda {

inline constexpr int kMaxDevices = 64;

struct Gpu {
  std::string name;
  DeviceInfo info;
};

// Queried once and kept. Says what is missing if the kernels cannot run on GPU `index`.
Status find_gpu(int index, const Gpu*& gpu);

// Makes a device current, and restores the caller's context at the end of the scope. Restoring the
// device instead would create a context on a GPU that the caller may never use.
class DeviceScope {
 public:
  DeviceScope() = default;
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

  Status enter(int index);

 private:
  std::optional<CUcontext> previous_;
};

}  // namespace onchip::cuda
