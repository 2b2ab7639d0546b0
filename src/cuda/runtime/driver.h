// Driver functions, looked up at run time so that the library loads on a machine with no driver.
#pragma once

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

namespace onchip::cuda {

// Every driver that this runtime accepts has the functions of CUDA 12.0.
template <class Function>
Function driver_function(const char* name) {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
  return reinterpret_cast<Function>(function);
}

}  // namespace onchip::cuda
