// Checks the kinds of plans for probabilities and key scores on seeded problems.
#pragma once

#include <map>

#include "cuda/probs/probs.h"
#include "cuda/probs_portable/probs.h"
#include "gpu/gpu_test.h"
#include "reference/scores.h"
#include "support/twin.h"

namespace onchip::testing {

struct Lengths {
  std::initializer_list<int64_t> queries;
  std::initializer_list<int64_t> keys;
};

inline const Lengths kSomeLengths{{1, 17, 64, 150, 290}, {1, 40, 131, 256, 300, 520, 777}};

struct RandomProblem {
  Dice& dice;
  Reduce reduce;
  const Lengths& lengths;
  DType dtype = dice.one_of({DType::kFloat16, DType::kBFloat16});
  int64_t dim = dice.one_of({8, 8, 24, 64, 72, 136, 256});
  int64_t key_heads = dice.one_of({1, 2});
  Shape scores{dice.one_of({1, 2}), key_heads* dice.one_of({1, 2}), dice.one_of(lengths.queries),
               dice.one_of(lengths.keys)};
  Twin q{dtype, {scores[0], scores[1], scores[2], dim}, {.padding = 8 * dice.below(2)}, 2};
  Twin k{dtype, {scores[0], key_heads, scores[3], dim}, {.offset = 8 * dice.below(2)}, 3};
  std::optional<Twin> mask = dice.mask(scores);
  Twin out{reduce == Reduce::kNone ? dtype : DType::kFloat32,
           {scores[0], scores[1], reduce == Reduce::kNone ? scores[2] : 1, scores[3]},
           dice.one_of<Placement>({{}, {}, {.padding = 8}, {.offset = 3}, {.step = 2}})};
  std::shared_ptr<void> scratch =
      gpu_bytes(cuda::key_scores_scratch_bytes(scores[0] * scores[1] * scores[2]));
  AttentionProblem problem{};

  RandomProblem(Dice& dice, Reduce reduce, const Lengths& lengths)
      : dice(dice), reduce(reduce), lengths(lengths) {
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

  template <class Shape>
  [[nodiscard]] auto plans(Shape shape, cuda::Pass pass) const {
    shape.pass = pass;
    std::vector found = cuda::candidate_plans(shape, small_gpu());
    dice.shuffle(found);
    return found;
  }
};

// Plans that differ in `Plans::kind_of` run different code, or different paths through it.
template <class Plans>
void expect_plans_match(std::initializer_list<Reduce> reductions,
                        std::initializer_list<cuda::Pass> passes,
                        const Lengths& lengths = kSomeLengths, int num_trials = 60) {
  using cuda::Pass;
  Dice dice;
  std::map<decltype(Plans::kind_of({}, {})), int> seen;
  for (int trial = 0; trial < num_trials; ++trial) {
    RandomProblem random(dice, dice.one_of(reductions), lengths);
    const AttentionProblem& problem = random.problem;
    const auto plans = [&](Pass pass) { return random.plans(Plans::shape_of(problem), pass); };
    const auto launch = [&](const auto& plan) {
      require(cuda::launch_plan(problem, plan, gpu_info()));
    };
    for (const Pass pass : passes) {
      for (const auto& plan : plans(pass)) {
        if (seen[Plans::kind_of(plan, problem)]++ > trial / 20) continue;
        random.out.poison();
        if (pass == Pass::kFold) launch(plans(Pass::kStats).front());
        launch(plan);
        if (pass == Pass::kStats) launch(plans(Pass::kFold).front());
        EXPECT_TRUE(random.out.matches_exact())
            << "trial " << trial << ", " << random.scores << ", dim " << random.dim << ", pass "
            << static_cast<int>(pass) << ", tiles of " << plan.schedule.tile_keys << ", "
            << plan.schedule.teams << " teams, " << plan.schedule.num_ranks << " ranks, "
            << plan.num_stages << " stages";
      }
    }
  }
}

}  // namespace onchip::testing
