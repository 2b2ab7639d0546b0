// Tests that skip, and say why, where the kernels cannot run.
#pragma once

#include <gtest/gtest.h>

#include "support/compare.h"
#include "support/gpu.h"

namespace onchip::testing {

// Plans for a device this small reach every path on small shapes, which compute-sanitizer can
// afford.
inline cuda::DeviceInfo small_gpu() {
  cuda::DeviceInfo device = gpu_info();
  device.num_sms = 4;
  device.bytes_per_us = 1e4;
  device.max_clusters = {0, 4, 2, 1, 1, 1, 1, 1, 1};
  return device;
}

// Any GPU can run the portable kernels.
inline cuda::DeviceInfo as_portable(cuda::DeviceInfo device) {
  device.portable = true;
  device.max_clusters = {0, device.num_sms};
  return device;
}

class GpuTest : public ::testing::Test {
 protected:
  void SetUp() override {
    const cuda::Gpu* gpu = nullptr;
    if (const Status status = cuda::find_gpu(0, gpu); !status.is_ok())
      GTEST_SKIP() << status.message();
  }
};

class HopperTest : public GpuTest {
  void SetUp() override {
    GpuTest::SetUp();
    if (!IsSkipped() && gpu_info().portable) GTEST_SKIP() << "these kernels need a Hopper GPU";
  }
};

}  // namespace onchip::testing
