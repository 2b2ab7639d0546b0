#include "binding/tenstorrent.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "core/math.h"
#include "core/status.h"
#include "tenstorrent/plan/scores_plan.h"
#include "tenstorrent/plan/traffic.h"

namespace onchip::tenstorrent {
namespace {

using Figures = std::map<std::string, int64_t>;

Chip chip_named(const std::string& name) {
  const std::map<std::string, Chip> chips{
      {"Grayskull", kGrayskull}, {"Wormhole", kWormhole}, {"Blackhole", kBlackhole}};
  return chips.at(name);
}

Figures capacity(const std::string& name, int64_t head_dim) {
  const Chip chip = chip_named(name);
  const Capacity longest = capacity_of(chip, head_dim);
  return {{"grid_cols", chip.cols},
          {"grid_rows", chip.rows},
          {"free_l1_bytes", chip.l1_bytes},
          {"tokens_at_once", longest.at_once},
          {"tokens_in_bands", longest.in_bands}};
}

Figures compare_routes(const std::string& name, int64_t heads, int64_t tokens, int64_t head_dim) {
  const int64_t side = ceil_div(tokens, kTileSide);
  if (side * side > INT32_MAX / heads) {
    throw std::invalid_argument(concat("sram: ", heads, "x", tokens, " has over 2^31 tiles of ",
                                       "scores; pass fewer heads or tokens"));
  }
  const Chip chip = chip_named(name);
  const Plan plan = plan_scores({heads, tokens, tokens, head_dim}, chip).value();
  const Plan softmax = plan_scores(softmax_shape(heads * side * kTileSide, tokens), chip).value();
  const Traffic fused = traffic_of(plan);
  const Traffic dedicated = dedicated_traffic(plan, softmax);
  return {{"teams", plan.split.teams_across * plan.split.teams_down},
          {"team_cols", plan.split.team_cols},
          {"team_rows", plan.split.team_rows},
          {"bands", plan.num_bands()},
          {"visits", num_sweeps(plan.split)},
          {"l1_bytes", plan.l1_bytes()},
          {"fused_dram_bytes", fused.dram_bytes},
          {"fused_noc_bytes", fused.noc_bytes},
          {"dedicated_dram_bytes", dedicated.dram_bytes},
          {"dedicated_noc_bytes", dedicated.noc_bytes}};
}

}  // namespace

void bind_planner(nanobind::module_& module) {
  module.def("tenstorrent_capacity", capacity);
  module.def("tenstorrent_plan", compare_routes);
}

}  // namespace onchip::tenstorrent
