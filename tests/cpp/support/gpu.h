// GPU memory for tests and benchmarks. Failures throw.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>

#include "cuda/runtime/device.h"
#include "cuda/runtime/error.h"
#include "ops/weight.h"
#include "support/weights.h"

namespace onchip::testing {

inline constexpr Device kGpu{DeviceType::kCuda, 0};

inline void require(const Status& status) {
  if (!status.is_ok()) throw std::runtime_error(status.message());
}

inline void require(cudaError_t error) { require(cuda::status_of(error, "serve a test")); }

inline const cuda::DeviceInfo& gpu_info() {
  const cuda::Gpu* gpu = nullptr;
  require(cuda::find_gpu(0, gpu));
  return gpu->info;
}

// Exactly this many bytes, so that compute-sanitizer sees any access past them.
inline std::shared_ptr<void> gpu_bytes(int64_t num_bytes) {
  void* data = nullptr;
  require(cudaMalloc(&data, num_bytes));
  return {data, cudaFree};
}

class GpuMatrix {
 public:
  explicit GpuMatrix(HostMatrix host)
      : view_(host.view()), memory_(gpu_bytes(std::ssize(host.bytes))) {
    require(cudaMemcpy(memory_.get(), view_.data, host.bytes.size(), cudaMemcpyDefault));
    view_.data = memory_.get();
  }

  [[nodiscard]] const Matrix& view() const { return view_; }

  // All bits set is a NaN in every floating-point type.
  void poison() const {
    require(cudaMemset(view_.data, 0xff, view_.rows * view_.cols * size_of(view_.dtype)));
  }

  [[nodiscard]] HostMatrix download() const {
    HostMatrix host{view_.dtype, view_.rows, view_.cols};
    require(cudaMemcpy(host.bytes.data(), view_.data, host.bytes.size(), cudaMemcpyDefault));
    return host;
  }

 private:
  Matrix view_;
  std::shared_ptr<void> memory_;
};

struct GpuWeight {
  PackedWeight packed;
  std::shared_ptr<void> memory;

  explicit GpuWeight(const PlainWeight& plain) {
    require(ops::describe_weight(plain, kGpu, packed));
    memory = gpu_bytes(packed.num_bytes);
    packed.data = memory.get();
    require(ops::pack_weight(plain, packed, nullptr));
  }
};

}  // namespace onchip::testing
