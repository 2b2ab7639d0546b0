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

// For estimates: the same blocks, with only the items that `shape` has.
inline DecodePlan with_items_of(DecodePlan plan, const AttentionShape& shape,
                                const DeviceInfo& device) {
  plan.order = ItemOrder(shape, 1, plan.item_rows(), device);
  plan.num_blocks = static_cast<int>(plan.order.num_items()) * plan.cluster_size;
  return plan;
}

inline PrefillPlan with_items_of(PrefillPlan plan, const AttentionShape& shape,
                                 const DeviceInfo& device) {
  plan.order = ItemOrder(shape, kTileQueries, plan.kernel.teams, device);
  return plan;
}

inline double estimate_us(const AttentionPlan& plan, const AttentionShape& shape,
                          const DeviceInfo& device) {
  // One of the packed sequences may have nearly all the tokens.
  AttentionShape lopsided = shape;
  lopsided.num_sequences = 1;
  const auto estimate = [&](const auto& each) {
    const double equal_us = estimate_us(each, shape, device);
    if (shape.num_packed() == 1) return equal_us;
    const double lopsided_us = estimate_us(with_items_of(each, lopsided, device), lopsided, device);
    return std::lerp(equal_us, lopsided_us, tuning::kRaggedWeight);
  };
  return std::visit(estimate, plan);
}

inline AttentionPlan plan_attention(const AttentionShape& shape, const DeviceInfo& device) {
  return std::ranges::min(candidate_plans(shape, device), {}, [&](const AttentionPlan& plan) {
    return estimate_us(plan, shape, device);
  });
}

}  // namespace onchip::cuda
