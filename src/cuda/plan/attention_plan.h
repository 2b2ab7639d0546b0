// Chooses attention's kernel and its plan.
#pragma once

#include <cmath>
#include <variant>

#include "cuda/plan/decode_plan.h"
#include "cuda/plan/prefill_plan.h"
#include "cuda/plan/tuning.h"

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
  const auto estimate = [&](const AttentionShape& as) {
    return std::visit([&](const auto& each) { return estimate_us(each, as, device); }, plan);
  };
  if (shape.num_packed() == 1) return estimate(shape);
  // One of the packed sequences may have nearly all the tokens.
  AttentionShape lopsided = shape;
  lopsided.num_sequences = 1;
  return std::lerp(estimate(shape), estimate(lopsided), tuning::kRaggedWeight);
}

inline AttentionPlan plan_attention(const AttentionShape& shape, const DeviceInfo& device) {
  return std::ranges::min(candidate_plans(shape, device), {}, [&](const AttentionPlan& plan) {
    return estimate_us(plan, shape, device);
  });
}

}  // namespace onchip::cuda
