// Chooses attention's kernel and its plan.
#pragma once

#include <variant>

#include "cuda/plan/decode_plan.h"
#include "cuda/plan/prefill_plan.h"

namespace onchip::cuda {

using AttentionPlan = std::variant<DecodePlan, PrefillPlan>;

inline std::vector<AttentionPlan> candidate_plans(const AttentionShape& shape,
                                                  const DeviceInfo& device) {
  std::vector<AttentionPlan> plans;
  for (const DecodePlan& plan : decode_candidates(shape, device)) plans.emplace_back(plan);
  for (const PrefillPlan& plan : prefill_candidates(shape, device)) plans.emplace_back(plan);
  return plans;
}

inline double estimate_us(const AttentionPlan& plan, const AttentionShape& shape,
                          const DeviceInfo& device) {
  return std::visit([&](const auto& each) { return estimate_us(each, shape, device); }, plan);
}

inline AttentionPlan plan_attention(const AttentionShape& shape, const DeviceInfo& device) {
  return std::ranges::min(candidate_plans(shape, device), {}, [&](const AttentionPlan& plan) {
    return estimate_us(plan, shape, device);
  });
}

}  // namespace onchip::cuda
