#include "cuda/runtime/device.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/error.h"
#include "cuda/runtime/launch.h"

namespace onchip::cuda {
namespace {

constexpr int kHopper = 9;
constexpr std::array kBuiltMajors = {8, kHopper, 10, 12};  // as in cmake/cuda.cmake

Status read_forced_portable(bool& forced) {
  constexpr const char* kVariable = "ONCHIP_CUDA_TARGET";
  const char* wanted = std::getenv(kVariable);
  forced = wanted != nullptr && *wanted != '\0';
  if (!forced || strcasecmp(wanted, "portable") == 0) return Status::ok();
  return unsupported(kVariable, " is '", wanted, "'; unset it, or set it to portable");
}

Status check_present(int index) {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    cudaGetLastError();
    return unsupported("no usable NVIDIA GPU (", cudaGetErrorString(error),
                       "); onchip needs an Ampere or later GPU and a driver for CUDA ",
                       CUDART_VERSION / 1000);
  }
  if (index >= count)
    return unsupported("there is no cuda:", index, "; ", count, " GPUs are visible");
  return Status::ok();
}

Status query(int index, Gpu& gpu) {
  ONCHIP_TRY(check_present(index));
  cudaDeviceProp properties{};
  ONCHIP_TRY(status_of(cudaGetDeviceProperties(&properties, index), "query the GPU"));
  if (std::ranges::count(kBuiltMajors, properties.major) == 0) {
    return unsupported("cuda:", index, " (", properties.name, ") has compute capability ",
                       properties.major, ".", properties.minor,
                       "; onchip's GPU kernels need 8.x, 9.0, 10.x or 12.x");
  }
  bool forced = false;
  ONCHIP_TRY(read_forced_portable(forced));
  int memory_khz = 0;
  ONCHIP_TRY(status_of(cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, index),
                       "query the GPU"));
  gpu.info = {.index = index,
              .portable = forced || properties.major != kHopper,
              .can_overlap = properties.major >= kHopper,
              .num_sms = properties.multiProcessorCount,
              .block_shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin),
              .sm_shared_bytes = static_cast<int>(properties.sharedMemPerMultiprocessor),
              .reserved_shared_bytes = static_cast<int>(properties.reservedSharedMemPerBlock),
              .l2_bytes = properties.l2CacheSize,
              .bytes_per_us = 2e-3 * memory_khz * properties.memoryBusWidth / 8};
  gpu.name = concat(properties.name, gpu.info.portable ? ", portable kernels" : "");
  DeviceScope scope;
  ONCHIP_TRY(scope.enter(index));
  return count_clusters(gpu.info);
}

}  // namespace

Status find_gpu(int index, const Gpu*& gpu) {
  static std::array<Gpu, kMaxDevices> gpus;
  static std::array<std::atomic<bool>, kMaxDevices> known;
  static std::mutex mutex;
  if (index < 0 || index >= kMaxDevices) return unsupported("there is no cuda:", index);
  if (!known[index]) {
    const std::lock_guard lock(mutex);
    if (!known[index]) ONCHIP_TRY(query(index, gpus[index]));
    known[index] = true;
  }
  gpu = &gpus[index];
  return Status::ok();
}

Status DeviceScope::enter(int index) {
  int current = 0;
  ONCHIP_TRY(status_of(cudaGetDevice(&current), "get the current device"));
  static const auto get_context = driver_function<PFN_cuCtxGetCurrent_v4000>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  get_context(&context);
  if (current == index && context != nullptr) return Status::ok();
  previous_ = context;
  return status_of(cudaSetDevice(index), "select the device");
}

DeviceScope::~DeviceScope() {
  if (!previous_) return;
  static const auto set_context = driver_function<PFN_cuCtxSetCurrent_v4000>("cuCtxSetCurrent");
  set_context(*previous_);
}

}  // namespace onchip::cuda
