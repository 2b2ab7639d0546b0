// Every softmax kernel and kind of plan, on layouts that leave NaN between the elements.
#include "gpu/softmax_check.h"

namespace onchip::testing {
namespace {

using Softmax = HopperTest;

TEST_F(Softmax, EveryKindOfPlanMatchesTheReference) {
  cuda::DeviceInfo device = small_gpu();
  device.max_clusters = {0, 4, 2};  // so that rows of this size must stream
  expect_softmax_plans_match(device);
}

}  // namespace
}  // namespace onchip::testing
