// Every kernel and kind of plan for probabilities and key scores.
#include <gmock/gmock.h>

#include <map>

#include "cuda/probs/probs.h"
#include "gpu/gpu_test.h"
#include "ops/scores.h"
#include "reference/scores.h"
#include "support/twin.h"

namespace onchip::testing {
namespace {

using cuda::Pass;
using ::testing::HasSubstr;
using Probs = HopperTest;

struct RandomProblem {
  Dice& dice;
  Reduce reduce;
  DType dtype = dice.one_of({DType::kFloat16, DType::kBFloat16});
  int64_t dim = dice.one_of({8, 8, 24, 64, 72, 136, 256});
  int64_t key_heads = dice.one_of({1, 2});
  Shape scores{dice.one_of({1, 2}), key_heads* dice.one_of({1, 2}),
               dice.one_of({1, 17, 64, 150, 290}), dice.one_of({1, 40, 131, 256, 300, 520, 777})};
  Twin q{dtype, {scores[0], scores[1], scores[2], dim}, {.padding = 8 * dice.below(2)}, 2};
  Twin k{dtype, {scores[0], key_heads, scores[3], dim}, {.offset = 8 * dice.below(2)}, 3};
  std::optional<Twin> mask = dice.mask(scores);
  Twin out{reduce == Reduce::kNone ? dtype : DType::kFloat32,
           {scores[0], scores[1], reduce == Reduce::kNone ? scores[2] : 1, scores[3]},
           dice.one_of<Placement>({{}, {}, {.padding = 8}, {.offset = 3}, {.step = 2}})};
  std::shared_ptr<void> scratch =
      gpu_bytes(cuda::key_scores_scratch_bytes(scores[0] * scores[1] * scores[2]));
  AttentionProblem problem{};

  RandomProblem(Dice& dice, Reduce reduce) : dice(dice), reduce(reduce) {
    ScoreOptions options{.scale = dice.one_of({1.0, 1.0, 1.0, 2.0, 2.0, -1.0}) / std::sqrt(dim),
                         .softcap = dice.below(8) == 0 ? 2.0 : 0.0,
                         .causal = static_cast<Causal>(dice.below(3))};
    if (options.causal != Causal::kNone) options.window = dice.one_of({0, 0, 30, 200});
    problem = {q.on_host(), k.on_host(), {}, out.exact(), reduce, options};
    if (mask) problem.mask = mask->on_host();
    reference::attention_probs(problem);
    problem = {q.on_gpu(), k.on_gpu(), {}, out.on_gpu(), reduce, options, nullptr, scratch.get()};
    if (mask) problem.mask = mask->on_gpu();
  }

  [[nodiscard]] std::vector<cuda::ProbsPlan> plans(Pass pass) const {
    cuda::ProbsShape shape = cuda::shape_of(problem);
    shape.pass = pass;
    std::vector found = cuda::candidate_plans(shape, small_gpu());
    dice.shuffle(found);
    return found;
  }
};

// Plans that differ in these run different code, or different paths through it.
auto kind_of(const cuda::ProbsPlan& plan, const AttentionProblem& problem) {
  return std::tuple(problem.q.dtype, problem.options.causal != Causal::kNone, plan.kernel.pass,
                    plan.kernel.keys, plan.kernel.general, plan.kernel.streams,
                    plan.schedule.teams > 1, plan.cluster_size > 1, plan.num_spans);
}

void expect_plans_match(std::initializer_list<Reduce> reductions,
                        std::initializer_list<Pass> passes) {
  Dice dice;
  std::map<decltype(kind_of({}, {})), int> seen;
  for (int trial = 0; trial < 60; ++trial) {
    RandomProblem random(dice, dice.one_of(reductions));
    const AttentionProblem& problem = random.problem;
    for (const Pass pass : passes) {
      for (const cuda::ProbsPlan& plan : random.plans(pass)) {
        if (seen[kind_of(plan, problem)]++ > trial / 20) continue;
        const auto launch = [&](const cuda::ProbsPlan& each) {
          require(cuda::launch_plan(problem, each, gpu_info()));
        };
        random.out.poison();
        if (pass == Pass::kFold) launch(random.plans(Pass::kStats).front());
        launch(plan);
        if (pass == Pass::kStats) launch(random.plans(Pass::kFold).front());
        EXPECT_TRUE(random.out.matches_exact())
            << "trial " << trial << ", " << random.scores << ", dim " << random.dim << ", pass "
            << static_cast<int>(pass) << ", tiles of " << plan.kernel.keys << ", "
            << plan.schedule.teams << " teams, " << plan.schedule.num_ranks << " ranks";
      }
    }
  }
}

TEST_F(Probs, EveryKindOfPlanMatchesTheReference) {
  expect_plans_match({Reduce::kNone}, {Pass::kProbs});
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
  expect_plans_match({Reduce::kSum, Reduce::kMax},
                     {Pass::kStatsAndFold, Pass::kStats, Pass::kFold});
}

}  // namespace
}  // namespace onchip::testing
