// Cuts a linear call with very many tokens into several launches.
#pragma once

#include <algorithm>

#include "core/backend.h"
#include "cuda/plan/device_info.h"

namespace onchip::cuda {

// Of one launch: a grid is at most 65535 blocks high, and kernels count tokens in an int.
constexpr int64_t most_launch_tokens(int block_tokens) { return int64_t{65535} * block_tokens; }

// Calls launch_plan for each part.
template <class Plan>
Status launch_in_parts(const LinearProblem& problem, const Plan& plan, const DeviceInfo& device) {
  const int64_t most_tokens = most_launch_tokens(plan.tokens);
  for (int64_t first = 0; first < problem.x.rows; first += most_tokens) {
    LinearProblem part = problem;
    std::optional<Matrix>& residual = part.fusions.residual;
    for (Matrix* matrix : {&part.x, &part.y, residual ? &*residual : nullptr}) {
      if (matrix == nullptr) continue;
      matrix->data = matrix->address(first, 0);
      matrix->rows = std::min(most_tokens, matrix->rows - first);
    }
    ONCHIP_TRY(launch_plan(part, plan, device));
  }
  return Status::ok();
}

}  // namespace onchip::cuda
