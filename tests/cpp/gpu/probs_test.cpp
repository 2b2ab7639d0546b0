// Every kernel and kind of plan for probabilities and key scores.
#include <gmock/gmock.h>

#include "cuda/probs/probs.h"
#include "gpu/probs_check.h"
#include "ops/scores.h"

namespace onchip::testing {
namespace {

using cuda::Pass;
using ::testing::HasSubstr;
using Probs = HopperTest;

struct HopperPlans {
  static cuda::ProbsShape shape_of(const AttentionProblem& problem) {
    return cuda::shape_of(problem);
  }

  static auto kind_of(const cuda::ProbsPlan& plan, const AttentionProblem& problem) {
    return std::tuple(problem.q.dtype, problem.options.causal != Causal::kNone, plan.kernel.pass,
                      plan.kernel.keys, plan.kernel.general, plan.kernel.streams,
                      plan.schedule.teams > 1, plan.cluster_size > 1, plan.num_spans);
  }
};

TEST_F(Probs, EveryKindOfPlanMatchesTheReference) {
  expect_plans_match<HopperPlans>({Reduce::kNone}, {Pass::kProbs});
}

TEST_F(Probs, BadScratchAndLayoutsAreRefused) {
  const Twin tokens(DType::kFloat16, {1, 2, 10, 8});
  const Twin scores(DType::kFloat32, {1, 2, 10});
  const auto on_device = [](Tensor tensor) {
    tensor.device = kGpu;
    return tensor;
  };
  const Tensor q = on_device(tokens.on_gpu());
  const auto message = [&](const Tensor& k, void* scratch, int64_t num_bytes) {
    return ops::attention_probs(q, k, nullptr, on_device(scores.on_gpu()), Reduce::kSum, {},
                                {scratch, num_bytes}, nullptr)
        .message();
  };
  const std::shared_ptr<void> scratch = gpu_bytes(336);
  EXPECT_EQ(message(q, scratch.get(), 320), "");
  EXPECT_THAT(message(q, nullptr, 320), HasSubstr("pass 320 on cuda:0"));
  EXPECT_THAT(message(q, scratch.get(), 319), HasSubstr("scratch has 319 bytes"));
  EXPECT_THAT(message(q, static_cast<char*>(scratch.get()) + 8, 320), HasSubstr("aligned to 16"));
  EXPECT_THAT(message(q, q.data, 320), HasSubstr("scratch overlaps q"));
  Tensor reversed = q;
  reversed.data = q.as<uint16_t>() + 72;
  reversed.strides[2] = -8;
  EXPECT_THAT(message(reversed, scratch.get(), 320), HasSubstr("strides [160, 80, -8, 1]"));
}

TEST_F(Probs, EveryKindOfFoldMatchesTheReference) {
  expect_plans_match<HopperPlans>({Reduce::kSum, Reduce::kMax},
                                  {Pass::kStatsAndFold, Pass::kStats, Pass::kFold});
}

}  // namespace
}  // namespace onchip::testing
