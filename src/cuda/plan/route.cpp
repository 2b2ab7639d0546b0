#include "cuda/plan/route.h"

#include "cuda/plan/cost_model.h"
#include "cuda/plan/planner.h"
#include "cuda/plan/tuning.h"

namespace onchip::cuda {
namespace {

// Beyond this the small-batch kernel's cost model was not fitted.
constexpr int64_t kMostContestedTokens = 256;

Route route_within(const LinearShape& shape, const SplitLimits& limits, const DeviceInfo& device) {
  const auto estimate = [&](const auto& plan) { return estimate_us(plan, shape, device); };
  Route route;
  if (!shape.norms && shape.m > (shape.streamable ? kTileTokens : kMaxBlockTokens)) {
    const std::vector<GemmPlan> plans = candidate_gemm_plans(shape, limits.num_parts, device);
    if (!plans.empty()) route.gemm = std::ranges::min(plans, {}, estimate);
  }
  const bool contested = shape.m <= kMostContestedTokens;
  if (contested || !route.gemm || !shape.streamable) {
    route.small_batch = plan_linear(shape, limits, device);
  }
  if (contested && route.gemm && route.small_batch) {
    const bool overlaps = route.small_batch->release != Release::kAtEnd;
    const double rival_us = estimate(*route.small_batch) * (overlaps ? tuning::kOverlapCredit : 1);
    if (rival_us < estimate(*route.gemm)) route.gemm.reset();
  }
  return route;
}

// Both kernels add in the same order if only a cluster's blocks split k. Of those splits, this is
// the best for small, middling and large batches together.
SplitLimits best_common_split(LinearShape shape, const DeviceInfo& device) {
  std::pair<double, int> best{INFINITY, 1};
  for (int size = 1; size <= kPortableClusterSize; size *= 2) {
    double product = 1;
    for (const int m : {1, 16, 128, 1024}) {
      shape.m = m;
      const Route route = route_within(shape, {size, size}, device);
      product *= route.gemm          ? estimate_us(*route.gemm, shape, device)
                 : route.small_batch ? estimate_us(*route.small_batch, shape, device)
                                     : INFINITY;
    }
    best = std::min(best, {product, size});
  }
  return {best.second, best.second};
}

// A split that depends on the weight alone.
SplitLimits invariant_split(LinearShape shape, const RouteOptions& options,
                            const DeviceInfo& device) {
  const int num_parts = options.num_parts;
  shape.m = kMaxBlockTokens;
  shape.streamable = !options.mapped;
  if (num_parts == 0) return best_common_split(shape, device);
  if (num_parts <= kPortableClusterSize && device.max_clusters[num_parts] > 0)
    return {num_parts, num_parts};
  const std::optional<LinearPlan> model = plan_linear(shape, {.num_parts = num_parts}, device);
  return {num_parts, model ? model->cluster_size : 1};
}

}  // namespace

Route plan_route(const LinearShape& shape, const RouteOptions& options, const DeviceInfo& device) {
  const SplitLimits limits = options.batch_invariant ? invariant_split(shape, options, device)
                                                     : SplitLimits{options.num_parts};
  Route route = route_within(shape, limits, device);
  if (route.gemm && options.batch_invariant) route.gemm->shares_third = false;
  return route;
}

}  // namespace onchip::cuda
