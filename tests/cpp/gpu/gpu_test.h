// Tests that skip, and say why, where the kernels cannot run.
#pragma once

#include <gtest/gtest.h>

#include "support/compare.h"
#include "support/gpu.h"

namespace onchip::testing {

class GpuTest : public ::testing::Test {
  void SetUp() override {
    const cuda::Gpu* gpu = nullptr;
    if (const Status status = cuda::find_gpu(0, gpu); !status.is_ok())
      GTEST_SKIP() << status.message();
  }
};

}  // namespace onchip::testing
