// Times the candidate plans for linear beside the cost models' estimates, and reports the planners'
// regret. Each line of input is K N GROUP_SIZE ACT_ORDER, and then numbers of tokens:
//
//   echo "4096 6144 128 0 1 16 64" | sweep_plans > plans.csv
#include <iostream>
#include <iterator>

#include "cuda/plan/cost_model.h"
#include "cuda/plan/planner.h"
#include "rig.h"

namespace onchip::bench {
namespace {

// A plan is timed unless the model expects it to take this much longer than its choice.
constexpr double kMaxEstimateRatio = 1.5;

std::string fields_of(const cuda::LinearPlan& plan) {
  return concat("split_k,", static_cast<int>(plan.x_path), ',', plan.tokens, ',', plan.row_tiles,
                ',', plan.num_clusters, ',', plan.cluster_size, ',', plan.teams);
}

std::string fields_of(const cuda::GemmPlan& plan) {
  return concat("gemm,", plan.tile.product_tokens, ',', plan.tile.num_products, ',',
                plan.tile.row_tiles, ',', plan.num_columns, ',', plan.cluster_size, ',',
                plan.stages_y);
}

std::string fields_of(const cuda::PortableLinearPlan& plan) {
  return concat("portable,", static_cast<int>(plan.x_source), ',', plan.tokens, ',',
                plan.tile.row_tiles, ',', plan.block_tiles, ',', plan.split.teams, ',',
                plan.sm_blocks, ',', plan.num_stages);
}

struct Timing {
  double estimate_us;
  double us;
};

// Returns the regret.
double sweep(const Layer& layer, const testing::WeightCase& weight, int64_t m) {
  const cuda::DeviceInfo& device = testing::gpu_info();
  const cuda::LinearShape shape = layer.shape(m);
  const auto estimate = [&](const auto& plan) { return cuda::estimate_us(plan, shape, device); };
  std::vector<Timing> timings;
  const auto time_best = [&](auto plans) {
    std::ranges::stable_sort(plans, {}, estimate);
    for (const auto& plan : plans) {
      if (!timings.empty() && estimate(plan) > kMaxEstimateRatio * timings[0].estimate_us) break;
      timings.push_back({estimate(plan), layer.time_us(m, plan)});
      std::cout << m << ',' << weight.k << ',' << weight.n << ',' << weight.group_size << ','
                << fields_of(plan) << ',' << estimate(plan) << ',' << timings.back().us << '\n';
    }
  };
  if (device.portable) {
    time_best(cuda::candidate_portable_plans(shape, {}, device));
  } else {
    if (m > cuda::kTileTokens) time_best(cuda::candidate_gemm_plans(shape, 0, device));
    time_best(cuda::candidate_plans(shape, {}, device));
  }

  const double chosen_us = std::ranges::min(timings, {}, &Timing::estimate_us).us;
  const double best_us = std::ranges::min(timings, {}, &Timing::us).us;
  std::cerr << "m " << m << ", " << weight << ": " << chosen_us << " us, best " << best_us << '\n';
  return chosen_us / best_us - 1;
}

}  // namespace
}  // namespace onchip::bench

int main() try {
  double total_regret = 0;
  int count = 0;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    onchip::testing::WeightCase weight;
    words >> weight.k >> weight.n >> weight.group_size >> weight.permuted;
    const std::vector<int64_t> batches(std::istream_iterator<int64_t>{words}, {});
    if (batches.empty()) throw std::runtime_error("no number of tokens in: " + line);
    const onchip::bench::Layer layer(weight, std::ranges::max(batches));
    for (const int64_t m : batches) {
      total_regret += onchip::bench::sweep(layer, weight, m);
      ++count;
    }
    std::cout.flush();
  }
  std::cerr << "mean regret " << 100 * total_regret / std::max(count, 1) << "%\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
