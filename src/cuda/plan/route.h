// Chooses between the two linear kernels.
#pragma once

#include "cuda/plan/gemm_plan.h"

namespace onchip::cuda {

struct Route {
  std::optional<GemmPlan> gemm;           // if it is expected to be the faster
  std::optional<LinearPlan> small_batch;  // unless `gemm` serves with no scratch memory
};

struct RouteOptions {
  int num_parts = 0;  // of k; 0 leaves it free
  bool batch_invariant = false;
  bool mapped = false;  // the weight lets no x be streamed

  auto operator<=>(const RouteOptions&) const = default;
};

Route plan_route(const LinearShape& shape, const RouteOptions& options, const DeviceInfo& device);

}  // namespace onchip::cuda
