#include "cuda/plan/prefill_plan.h"

#include <cmath>

#include "cuda/plan/tuning.h"

namespace onchip::cuda {

std::vector<PrefillPlan> prefill_candidates(const AttentionShape& shape, const DeviceInfo& device) {
  if (device.portable || !shape.boxed_cache || !shape.boxed_rows ||
      shape.sequences == Sequences::kPaged)
    return {};
  // Packed lengths are not known here. The kernel redoes an item that is too long.
  if (shape.most_keys / shape.num_packed() > most_prefill_keys(shape.is_half)) return {};
  std::vector<PrefillPlan> plans;
  for (const PrefillKernel& kernel : kPrefillKernels) {
    if (kernel.dim != shape.padded_dim() || kernel.general != shape.general) continue;
    const ItemOrder order(shape, kTileQueries, kernel.teams, device);
    if (order.num_items() > kMaxGridBlocks) continue;
    plans.push_back(
        {kernel, order, static_cast<int>(std::min<int64_t>(order.num_items(), device.num_sms))});
  }
  return plans;
}

double estimate_us(const PrefillPlan& plan, const AttentionShape& shape, const DeviceInfo& device) {
  using namespace tuning::prefill_cost;
  const PrefillKernel& kernel = plan.kernel;
  const double key_us = kTeam + kernel.teams * kTileQueries *
                                    (kScore + kProduct * kernel.dim + (kernel.general ? kMask : 0));
  const double longest_us =
      kItem + round_up(shape.most_keys / shape.num_packed(), kernel.keys) * key_us;
  const double mean_us = kItem + (keys_of_item(shape, true) + kernel.keys / 2.0) * key_us;
  const double rounds = static_cast<double>(plan.order.num_items()) / device.num_sms;
  // Items of very different costs fill the last round's gaps.
  const bool evens_out = shape.causal && 2 * int64_t{shape.num_queries} > shape.most_keys;
  const double num_bytes = 1.0 * shape.num_lanes() * shape.key_bytes() *
                           (shape.most_keys + 1.0 * shape.group_heads * shape.num_queries);
  return kLaunch + kByte * num_bytes / std::max(rounds, 1.0) +
         std::max(longest_us, mean_us * (evens_out ? rounds + 0.2 : std::ceil(rounds)));
}

}  // namespace onchip::cuda
