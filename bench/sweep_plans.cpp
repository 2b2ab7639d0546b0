// Times every candidate plan beside the cost model's estimate, and reports the planner's regret.
//
//   echo "1 4096 6144 128 0" | sweep_plans > plans.csv      (m k n group_size act_order, per line)
#include <iostream>

#include "cuda/plan/cost_model.h"
#include "cuda/plan/planner.h"
#include "rig.h"

namespace onchip::bench {
namespace {

// Plans that the model puts further behind than this are not timed.
constexpr double kMaxEstimateRatio = 1.5;

double sweep(const testing::WeightCase& weight, int64_t m) {
  const cuda::DeviceInfo& device = testing::gpu_info();
  const Layer layer(weight, m);
  const cuda::LinearShape shape = layer.shape();
  const std::array chosen{Call{&layer, cuda::plan_linear(shape, {}, device).value()}};
  const double chosen_us = time_us(chosen);
  const double cutoff = kMaxEstimateRatio * cuda::estimate_us(chosen[0].plan, shape, device);
  double best_us = chosen_us;
  for (const cuda::LinearPlan& plan : cuda::candidate_plans(shape, {}, device)) {
    const double estimate = cuda::estimate_us(plan, shape, device);
    if (estimate > cutoff) continue;
    const double us = time_us(std::array{Call{&layer, plan}});
    best_us = std::min(best_us, us);
    for (const int64_t field : std::initializer_list<int64_t>{
             m, weight.k, weight.n, weight.group_size, static_cast<int>(plan.x_path), plan.tokens,
             plan.row_tiles, plan.num_clusters, plan.cluster_size, plan.teams, plan.num_stages,
             plan.shared_bytes}) {
      std::cout << field << ',';
    }
    std::cout << estimate << ',' << us << '\n';
  }
  std::cerr << "m " << m << ", " << weight << ": " << chosen_us << " us, best " << best_us << '\n';
  return chosen_us / best_us - 1;
}

}  // namespace
}  // namespace onchip::bench

int main() try {
  std::cout << "m,k,n,group_size,x_path,tokens,row_tiles,num_clusters,cluster_size,teams,"
               "num_stages,shared_bytes,estimate_us,us\n";
  onchip::testing::WeightCase weight;
  int64_t m = 0;
  double total_regret = 0;
  int count = 0;
  for (; std::cin >> m >> weight.k >> weight.n >> weight.group_size >> weight.permuted; ++count) {
    total_regret += onchip::bench::sweep(weight, m);
  }
  std::cerr << "mean regret " << 100 * total_regret / std::max(count, 1) << "%\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
