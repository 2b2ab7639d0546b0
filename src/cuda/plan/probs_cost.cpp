// Estimates the time of a plan for probabilities or key scores. A block is bound by what its teams
// ask of the SM together, or by one team's latency; the device, by its blocks or by memory.
#include <algorithm>
#include <cmath>

#include "core/math.h"
#include "cuda/plan/probs_plan.h"
#include "cuda/plan/tuning.h"

namespace onchip::cuda {
namespace {

namespace cost = tuning::probs_cost;

double soft_max_of(double a, double b) { return std::pow(std::pow(a, 4) + std::pow(b, 4), 0.25); }

double only_if(bool condition, double value) { return condition ? value : 0; }

// `share` of the item's steps are computed.
double item_us(const cost::Item& us, const ProbsPlan& plan, const ProbsShape& shape, double share) {
  const ProbsKernel& kernel = plan.kernel;
  const double spans = 1.0 * kernel.keys / kSpanKeys;
  const double product = us.span + us.chunk * ceil_div(shape.head_dim, kChunkInputs) +
                         only_if(kernel.general, us.mask);
  const double visit =
      us.visit + spans * product +
      only_if(kernel.streams && plan.num_stages == 1, us.bare_byte * plan.stage_bytes);
  const double result = only_if(shape.pass == Pass::kProbs, us.store) +
                        only_if(!shape.aligned, us.unaligned) + only_if(folds(shape.pass), us.fold);
  return share * ceil_div(plan.schedule.key_tiles, plan.schedule.num_ranks) *
             (kernel.num_sweeps() * visit + spans * result) +
         only_if(plan.cluster_size > 1, us.exchange + us.rank * plan.cluster_size) +
         only_if(kernel.streams, us.round);
}

double block_us(const ProbsPlan& plan, const ProbsShape& shape, double share, int sm_blocks) {
  const ScoreSchedule& schedule = plan.schedule;
  const int items = schedule.first_item(1);
  const int job = schedule.job_items;
  const bool lines_up = schedule.num_longer == 0 && (items % job == 0 || job % items == 0);
  const bool straddles = !lines_up && schedule.first_item(schedule.num_clusters) > job;
  const double jobs =
      std::max(items % job == 0 ? items / job : ceil_div(items - 1, job) + (straddles ? 1 : 0), 1);
  // Teams wait for each other at the end of a job, unless they only pass held keys on.
  const bool waits = plan.kernel.streams || folds(shape.pass);
  const double turns =
      std::max<double>(ceil_div(items, schedule.teams),
                       only_if(waits, 1.0 * items / job * ceil_div(job, schedule.teams))) +
      only_if(plan.kernel.streams && straddles, cost::kStraddleTurns);
  const double bare_loads = plan.num_stages == 1 && !plan.kernel.streams ? jobs : 1;
  // Blocks that sweep twice, round after round, end up all writing at once.
  const double drag = 1 + only_if(plan.kernel.num_sweeps() > 1,
                                  cost::kRoundDrag * std::min(turns - 1, cost::kDragRounds));
  return cost::kBlock + cost::kTeam * schedule.teams +
         cost::kByte * (bare_loads * plan.stage_bytes + schedule.teams * plan.query_bytes) +
         cost::kKeySwap * (bare_loads - 1) + only_if(folds(shape.pass), cost::kClose * jobs) +
         drag * soft_max_of(1.0 * items * sm_blocks * item_us(cost::kBusy, plan, shape, share),
                            turns * item_us(cost::kAlone, plan, shape, share));
}

}  // namespace

double estimate_us(const ProbsPlan& plan, const ProbsShape& given, const DeviceInfo& device) {
  const ProbsShape shape = as_run_by(plan.kernel, given);
  const ScoreSchedule& schedule = plan.schedule;
  const bool writes = shape.pass == Pass::kProbs;
  const double load = 1.0 * schedule.num_clusters * schedule.num_ranks / plan.cluster_size /
                      device.max_clusters[plan.cluster_size];
  const bool pairs_up =
      load > 1 && schedule.teams == 1 && plan.shared_bytes <= device.shared_bytes_for(2);
  const int sm_blocks = pairs_up ? 2 : 1;
  const double waves = load / sm_blocks;

  // Hidden tiles save time only where no block is left with all the visible ones.
  const bool evens_out = plan.kernel.streams
                             ? waves > 1 || schedule.first_item(1) >= schedule.query_tiles
                             : waves > 1 && shape.pass == Pass::kFold;
  const bool saves = shape.causal && evens_out;
  const double hidden =
      only_if(saves, 0.5 * std::min(shape.num_queries, shape.num_keys) / shape.num_keys);
  const double share = 1 - hidden * (1 - only_if(writes, cost::kHiddenShare));
  const double blocks = block_us(plan, shape, share, sm_blocks) *
                        (saves && waves > 1 ? waves + 0.5 : std::ceil(waves));

  const double tokens = shape.num_queries + 1.0 * shape.num_keys / shape.group_heads;
  const double elements =
      shape.num_heads *
      (tokens * shape.head_dim + only_if(writes, 1.0 * shape.num_queries * shape.num_keys));
  return cost::kLaunch +
         soft_max_of(blocks, 2 * elements / (cost::kMemoryShare * device.bytes_per_us));
}

}  // namespace onchip::cuda
