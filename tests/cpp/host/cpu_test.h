// A fixture that runs each test on every instruction set that this processor has.
#pragma once

#include <gtest/gtest.h>

#include "cpu/kernels.h"
#include "cpu/targets.h"
#include "support/compare.h"

namespace onchip::testing {

inline constexpr std::array kFloats = {DType::kFloat16, DType::kBFloat16, DType::kFloat32};

class CpuTest : public ::testing::TestWithParam<int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

inline auto every_target() { return ::testing::ValuesIn(cpu::usable_targets()); }

inline std::string target_name(const ::testing::TestParamInfo<int64_t>& info) {
  return hwy::TargetName(info.param);
}

}  // namespace onchip::testing
