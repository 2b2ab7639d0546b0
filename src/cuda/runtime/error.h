// CUDA errors as statuses.
#pragma once

#include <cuda_runtime_api.h>

#include "core/status.h"

namespace onchip::cuda {

inline Status status_of(cudaError_t error, const char* doing) {
  if (error == cudaSuccess) return Status::ok();
  cudaGetLastError();  // reported here, so not again by the next call
  return {error == cudaErrorMemoryAllocation ? StatusCode::kOutOfMemory : StatusCode::kFailed,
          concat("CUDA failed to ", doing, ": ", cudaGetErrorString(error))};
}

}  // namespace onchip::cuda
