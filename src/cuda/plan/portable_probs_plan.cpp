#include "cuda/plan/portable_probs_plan.h"

#include <cmath>

#include "core/math.h"
#include "cuda/plan/tuning.h"

namespace onchip::cuda {
namespace {

namespace cost = tuning::portable_probs_cost;

// `share` of the block's steps are computed.
double block_us(const cost::Block& us, const PortableProbsPlan& plan, const ProbsShape& shape,
                int tiles, double share) {
  const ScoreSchedule& schedule = plan.schedule;
  const int steps = plan.kernel.folds ? schedule.query_tiles / schedule.teams
                                      : ceil_div(schedule.key_tiles, schedule.num_ranks);
  const int chunks = ceil_div(shape.head_dim, kChunkInputs);
  const double product = us.tile + us.chunk * chunks + (shape.general ? us.mask : 0);
  const double sweep = share * steps * (us.load * chunks + tiles * product);
  const double start = us.start * (plan.relays() ? 2 : 1);
  if (plan.pass != Pass::kProbs) return start + sweep;
  const double stores = steps * (us.store + (shape.aligned ? 0 : us.unaligned));
  return start + 2 * sweep + tiles * (stores + (plan.relays() ? us.rank * schedule.num_ranks : 0));
}

// A head's items are padded to whole blocks, since a block streams one head's keys.
ScoreSchedule schedule_of(const ProbsShape& shape, int teams, int num_ranks) {
  const int query_tiles = round_up(std::max(ceil_div(shape.num_queries, kTileQueries), 1), teams);
  const int grain = shape.pass == Pass::kFold ? query_tiles : teams;
  return with_divisors({.tile_keys = kPortableTileKeys,
                        .query_tiles = query_tiles,
                        .key_tiles = ceil_div(shape.num_keys, kPortableTileKeys),
                        .job_items = query_tiles,
                        .teams = teams,
                        .num_ranks = num_ranks,
                        .num_clusters = shape.num_heads * (query_tiles / grain),
                        .grain = grain,
                        .cluster_grains = 1});
}

PortableProbsPlan lay_out(PortableProbsPlan plan, const ProbsShape& shape) {
  const bool keeps_keys = plan.pass == Pass::kFold;
  const int kept = keeps_keys ? kPortableTileKeys : plan.block_queries();
  const int streamed = keeps_keys ? plan.block_queries() : kPortableTileKeys;
  plan.kept_offset = plan.num_stages * streamed * kChunkBytes;
  plan.results_offset =
      plan.kept_offset + kept * kChunkBytes * ceil_div(shape.head_dim, kChunkInputs);
  if (plan.pass == Pass::kProbs) plan.result_bytes = kSpanBytes;
  if (keeps_keys) plan.result_bytes = kPortableTileKeys * int{sizeof(double)};
  plan.shared_bytes = plan.results_offset + plan.num_warps() * plan.result_bytes;
  return plan;
}

// As many as the result has room to relay for. Probabilities need a whole tile for each; key scores
// lend a head's row of floats to all its queries.
int most_ranks(const PortableProbsShape& shape) {
  if (!shape.contiguous) return 1;
  constexpr int kMessageFloats = kVectorBytes / sizeof(float);
  const int num_messages = (shape.num_keys / kMessageFloats - 1) / std::max(shape.num_queries, 1);
  const int whole_tiles = shape.num_keys / kPortableTileKeys;
  return std::clamp(shape.pass == Pass::kProbs ? whole_tiles : std::min(whole_tiles, num_messages),
                    1, kMaxRelayRanks);
}

// Blocks have four or eight warps.
void add_plans(const PortableKernel& kernel, int num_ranks, const ProbsShape& shape,
               const DeviceInfo& device, std::vector<PortableProbsPlan>& plans) {
  for (const int teams : {kernel.warp_tiles, 2 * kernel.warp_tiles}) {
    // More would only pad, and could overflow the count of items.
    if (teams / 2 >= std::max(ceil_div(shape.num_queries, kTileQueries), 1)) return;
    const ScoreSchedule schedule = schedule_of(shape, teams, num_ranks);
    if (schedule.num_clusters > kMaxGridBlocks / num_ranks) continue;
    for (int stages = kMaxRingStages; stages >= 2; --stages) {
      const PortableProbsPlan plan = lay_out(
          {.pass = shape.pass, .kernel = kernel, .schedule = schedule, .num_stages = stages},
          shape);
      if (plan.shared_bytes <= device.block_shared_bytes) plans.push_back(plan);
    }
  }
}

}  // namespace

std::vector<PortableProbsPlan> candidate_plans(const PortableProbsShape& shape,
                                               const DeviceInfo& device) {
  const bool keeps_keys = shape.pass == Pass::kFold;
  const int key_tiles = ceil_div(shape.num_keys, kPortableTileKeys);
  const int last = keeps_keys ? key_tiles : most_ranks(shape);
  std::vector<PortableProbsPlan> plans;
  for (int ranks = keeps_keys ? key_tiles : 1; ranks <= last; ++ranks) {
    // Fewer ranks would take no more steps.
    if (ranks > 1 && ceil_div(key_tiles, ranks - 1) == ceil_div(key_tiles, ranks)) continue;
    for (const PortableKernel& kernel : kPortableKernels) {
      if (kernel.folds == keeps_keys && kernel.general == shape.general)
        add_plans(kernel, ranks, shape, device, plans);
    }
  }
  return plans;
}

// An SM runs its blocks in rounds, each bound by one block's latency or by what all ask of it.
double estimate_us(const PortableProbsPlan& plan, const PortableProbsShape& shape,
                   const DeviceInfo& device) {
  const int resident =
      std::min(kSmRegisters / (plan.num_warps() * kWarpSize * plan.kernel.registers),
               device.sm_shared_bytes / (plan.shared_bytes + device.reserved_shared_bytes));
  const double hidden = 0.5 * std::min(shape.num_queries, shape.num_keys) / shape.num_keys;
  const double share = shape.causal ? 1 - hidden : 1;
  const double busy = block_us(cost::kBusy, plan, shape, plan.schedule.teams, share);
  const double alone = block_us(cost::kAlone, plan, shape, plan.kernel.warp_tiles, share) *
                       (plan.num_warps() > kGroupWarps ? cost::kLockstep : 1);
  const auto round_us = [&](int blocks) {
    return blocks > 0 ? std::hypot(alone, blocks * busy) : 0;
  };
  const int sm_blocks = (plan.num_blocks() - 1) / device.num_sms + 1;
  const int full_rounds = sm_blocks / resident;
  const double straggler = alone * (1 / share - 1);  // a block from which nothing is hidden
  return cost::kLaunch * (plan.relays() ? 2 : 1) + full_rounds * round_us(resident) +
         round_us(sm_blocks % resident) + straggler;
}

std::vector<PortableProbsPlan> plan_portable_probs(const PortableProbsShape& shape,
                                                   const DeviceInfo& device) {
  const auto best_for = [&](Pass pass) {
    PortableProbsShape part = shape;
    part.pass = pass;
    return std::ranges::min(candidate_plans(part, device), {}, [&](const PortableProbsPlan& plan) {
      return estimate_us(plan, part, device);
    });
  };
  if (shape.pass == Pass::kProbs) return {best_for(Pass::kProbs)};
  if (shape.num_queries == 0) return {best_for(Pass::kFold)};
  return {best_for(Pass::kStats), best_for(Pass::kFold)};
}

}  // namespace onchip::cuda
