#include "cuda/plan/softmax_plan.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/math.h"
#include "cuda/plan/score_rule.h"

namespace onchip::cuda {
namespace {

// A lane merges this many parts at most, one after the other.
constexpr int kMaxPartsOfLane = 16;
// Of a row. Each sends its stats to a thread of its own.
constexpr int kMaxSlices = 128;
// In a block whose warps each have rows of their own.
constexpr int kLoneWarps = 4;

bool can_read(const RowTile& tile, const SoftmaxShape& shape) {
  return tile.masked == shape.masked &&
         (tile.num_edges == 0 || shape.order <= RowOrder::kUnaligned);
}

// The fewest members that hold a row in `num_chunks` chunks.
int64_t members_needed(const RowTile& tile, const SoftmaxShape& shape, int num_chunks) {
  const int run = tile.run_length(shape.element_bytes);
  const auto for_runs =
      ceil_div<int64_t>(shape.cols / run, int64_t{num_chunks} * (tile.num_values / run));
  const bool has_edges = run > 1 && shape.order == RowOrder::kUnaligned;
  return std::max<int64_t>(for_runs, has_edges ? ceil_div(2 * run, tile.num_edges) : 1);
}

void add_plan(SoftmaxPlan plan, const SoftmaxShape& shape, const DeviceInfo& device,
              std::vector<SoftmaxPlan>& plans) {
  if (plan.num_parts() > kMaxPartsOfLane * plan.lanes) return;
  const int run = plan.tile.run_length(shape.element_bytes);
  const int chunk = plan.num_slices * plan.num_members() * plan.tile.num_values;
  plan.num_chunks = std::max(ceil_div(shape.cols / run * run, chunk), 1);
  if (plan.num_chunks > 1 ? !plan.tile.streams : plan.tile.streams && !device.portable) return;
  plan.num_warps = plan.num_parts() == 1 ? kLoneWarps : plan.row_warps;
  plan.lane_step = shape.order == RowOrder::kSideBySide ? kWarpSize / plan.lanes : 1;
  plan.num_clusters = ceil_div(shape.rows, plan.cluster_rows());
  if (plan.num_clusters > kMaxGridBlocks / (plan.cluster_size * plan.num_slices)) return;
  if (plan.num_parts() > 1) {
    plan.shared_bytes =
        kVectorBytes + plan.num_parts() * plan.cluster_rows() * stats_bytes(shape.masked);
  }
  plans.push_back(plan);
}

// For each size of cluster, the fewest warps that hold the row, or streaming if none do.
void add_shared_rows(const RowTile& tile, int lanes, const SoftmaxShape& shape,
                     const DeviceInfo& device, std::vector<SoftmaxPlan>& plans) {
  const int64_t num_parts = ceil_div(members_needed(tile, shape, 1), lanes);
  for (int size = 1; size <= std::min<int64_t>(kMaxClusterSize, num_parts); ++size) {
    if (device.max_clusters[size] == 0) continue;
    const int most = std::min(kMaxSoftmaxWarps, kMaxPartsOfLane * lanes / size);
    const auto warps = static_cast<int>(std::min<int64_t>(ceil_div(num_parts, size), most));
    add_plan({.tile = tile, .lanes = lanes, .row_warps = warps, .cluster_size = size}, shape,
             device, plans);
  }
}

// Rows too few to fill a device without clusters are cut into slices, whose stats are relayed
// through y. Each member then needs a whole run of y. Blocks are the largest, since in place one
// takes the whole row.
void add_sliced_rows(const RowTile& tile, const SoftmaxShape& shape, const DeviceInfo& device,
                     std::vector<SoftmaxPlan>& plans) {
  if (!tile.relays || shape.rows >= device.num_sms) return;
  SoftmaxPlan plan{.tile = tile, .lanes = kWarpSize, .row_warps = kMaxSoftmaxWarps};
  const int whole_runs = shape.cols / tile.run_length(shape.element_bytes) - 1;
  for (const int num_chunks : {1, 2, 4}) {
    const auto slices = static_cast<int>(std::min<int64_t>(
        ceil_div(members_needed(tile, shape, num_chunks), plan.num_members()), kMaxSlices));
    if (std::exchange(plan.num_slices, slices) == slices || slices <= 1) continue;
    if (slices * plan.num_members() <= whole_runs) add_plan(plan, shape, device, plans);
  }
}

// Each launch of a relay is much like a softmax whose rows are the slices.
double launches_us(SoftmaxPlan plan, SoftmaxShape shape, const DeviceInfo& device) {
  const int num_launches = plan.num_slices > 1 ? 2 : 1;
  shape.rows *= plan.num_slices;
  shape.cols /= plan.num_slices;
  plan.num_clusters *= plan.num_slices;
  return num_launches * estimate_us(plan, shape, device);
}

}  // namespace

std::vector<SoftmaxPlan> candidate_plans(const SoftmaxShape& shape, const DeviceInfo& device) {
  std::vector<SoftmaxPlan> plans;
  for (const RowTile& tile : row_tiles(device.portable)) {
    if (!can_read(tile, shape)) continue;
    const auto members = static_cast<uint64_t>(members_needed(tile, shape, 1));
    const auto most_lanes = static_cast<int>(std::min<uint64_t>(std::bit_ceil(members), kWarpSize));
    const int fewest_lanes = shape.order == RowOrder::kSideBySide ? 1 : most_lanes;
    for (int lanes = fewest_lanes; lanes <= most_lanes; lanes *= 2) {
      add_shared_rows(tile, lanes, shape, device, plans);
    }
    add_sliced_rows(tile, shape, device, plans);
  }
  if (device.portable) return plans;
  // A row is read once if it can be. Rows side by side may be held only by wasting their sectors.
  const auto streams = [](const SoftmaxPlan& plan) { return plan.tile.streams; };
  if (shape.order != RowOrder::kSideBySide && !std::ranges::all_of(plans, streams))
    std::erase_if(plans, streams);
  return plans;
}

SoftmaxPlan plan_softmax(const SoftmaxShape& shape, const DeviceInfo& device) {
  return std::ranges::min(candidate_plans(shape, device), {}, [&](const SoftmaxPlan& plan) {
    return launches_us(plan, shape, device);
  });
}

}  // namespace onchip::cuda
