#include "cuda/decode/decode.h"

#include "cuda/decode/params.h"
#include "cuda/fused/passes.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/tensor_map.h"

namespace onchip::cuda {

Status launch_plan(const AttendProblem& problem, const DecodePlan& plan, const DeviceInfo& device) {
  const bool overlap = problem.options.overlap && device.can_overlap;
  DecodeParams params{{},
                      task_of(problem),
                      plan,
                      problem.scratch.data,
                      rows_are_aligned(problem.q, 2),
                      rows_are_aligned(problem.out, kCellColumns)};
  params.rows_share_mask = params.only_hides &&
                           (params.group_heads == 1 || params.mask_strides.head == 0) &&
                           (problem.q.shape[2] == 1 || params.mask_strides.row == 0);
  params.is_fused = problem.fusions.any();
  params.fusions = on_device(problem.fusions);
  // Only one warp may read the tile that gets the new key.
  params.appends = problem.fusions.k && problem.q.shape[2] == 1 && plan.team_warps == 1 &&
                   plan.order.lane_slots() == 1;
  // Offsets are read through L1, and so only once they are final.
  if (!overlap || problem.packed) params.plan.early_blocks = 0;
  if (plan.copies_boxes) {
    params.boxes_are_tiles =
        params.key_dim % kChunkInputs == 0 && params.value_dim % kChunkInputs == 0;
    const int box_chunks = params.boxes_are_tiles ? plan.kernel.dim / kChunkInputs : 1;
    ONCHIP_TRY(encode_stacks(problem.k, kWarpKeys, box_chunks, params.k_map));
    ONCHIP_TRY(encode_stacks(problem.v, kWarpKeys, box_chunks, params.v_map));
  }
  const DecodeEntries kernels =
      (plan.copies_boxes ? box_decode_kernels : row_decode_kernels)(problem.q.dtype, plan.kernel);
  auto* stream = static_cast<cudaStream_t>(problem.stream);
  ONCHIP_TRY(lift_limits(kernels.attend, Carveout::kShared, device));
  if (problem.fusions.k && !params.appends) ONCHIP_TRY(append_tokens(problem, device));
  ONCHIP_TRY(launch({.kernel = kernels.attend,
                     .grid = dim3(plan.num_blocks),
                     .num_threads = plan.num_warps() * kWarpSize,
                     .cluster_size = plan.cluster_size,
                     .shared_bytes = plan.shared_bytes,
                     .overlap = overlap,
                     .stream = stream},
                    &params));
  if (!plan.takes_ranges) return Status::ok();
  ONCHIP_TRY(lift_limits(kernels.merge, Carveout::kShared, device));
  return launch({.kernel = kernels.merge,
                 .grid = dim3(2 * plan.num_blocks),
                 .num_threads = std::min(round_up(plan.item_cells / 2, 64), int{kMostMergeThreads}),
                 .overlap = overlap,
                 .stream = stream},
                &params);
}

}  // namespace onchip::cuda
