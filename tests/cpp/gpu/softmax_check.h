// Checks every softmax kernel and kind of plan that a device has, on seeded problems.
#pragma once

#include <map>
#include <set>

#include "cuda/softmax/softmax.h"
#include "gpu/gpu_test.h"
#include "reference/scores.h"
#include "support/twin.h"

namespace onchip::testing {

inline void expect_softmax_plans_match(const cuda::DeviceInfo& device) {
  const std::span tiles = cuda::row_tiles(device.portable);
  Dice dice;
  std::map<std::tuple<DType, int64_t, cuda::RowOrder, bool, int>, int> seen;
  std::set<std::pair<DType, int64_t>> kernels;
  const size_t num_kernels = kFloatDTypes.size() * tiles.size();
  for (int trial = 0; trial < (kernels.size() < num_kernels ? 2000 : 300); ++trial) {
    const DType dtype = dice.one_of(kFloatDTypes);
    const auto cols = dice.one_of<int64_t>({1, 5, 24, 77, 256, 1000, 4097, 9000, 70008});
    const Shape shape{2, 1 + dice.below(cols > 1000 ? 2 : 40), cols};
    const auto placement = dice.one_of<Placement>(
        {{}, {}, {.offset = 3}, {.padding = 8}, {.padding = 1}, {.step = 2}, {.transposed = true}});
    Twin x(dtype, shape, placement);
    Twin y(dtype, shape, dice.below(8) == 0 ? Placement{.offset = 1} : placement);
    std::optional<Twin> mask = dice.mask(shape);
    const ScoreOptions options{
        .scale = dice.one_of({1.0, 0.4, -1.5}),
        .causal = dice.one_of({Causal::kNone, Causal::kNone, Causal::kNone, Causal::kNone,
                               Causal::kBottomRight, Causal::kTopLeft})};
    SoftmaxProblem problem{x.on_host(), {}, y.exact(), options};
    if (mask) problem.mask = mask->on_host();
    reference::softmax(problem);
    problem = {x.on_gpu(), {}, y.on_gpu(), options};
    if (mask) problem.mask = mask->on_gpu();

    const cuda::SoftmaxShape planned = cuda::shape_of(problem);
    std::vector plans = cuda::candidate_plans(planned, device);
    dice.shuffle(plans);
    for (const cuda::SoftmaxPlan& plan : plans) {
      const int64_t tile = std::ranges::find(tiles, plan.tile) - tiles.begin();
      const int blocks = std::min(plan.cluster_size * plan.num_slices, 2);
      if (seen[{dtype, tile, planned.order, plan.row_warps > 1, blocks}]++ > 0) continue;
      kernels.emplace(dtype, tile);
      y.poison();
      require(cuda::launch_plan(problem, plan, device));
      EXPECT_TRUE(y.matches_exact())
          << "trial " << trial << ", " << shape << ", " << dtype << ", tile " << tile << ", "
          << plan.lanes << " lanes, " << plan.row_warps << " warps, "
          << plan.cluster_size * plan.num_slices << " blocks";
    }
  }
  EXPECT_EQ(kernels.size(), num_kernels);
}

}  // namespace onchip::testing
