#include "tenstorrent/scores.h"

#include <bit>
#include <cmath>
#include <utility>

#include "tenstorrent/channels.h"
#include "tenstorrent/launch.h"
#include "tenstorrent/mask.h"
#include "tenstorrent/plan/scores_plan.h"
#include "tenstorrent/tiles.h"

namespace onchip::tenstorrent {
namespace {

constexpr int64_t kMaxHeadDim = 256;

// Either operation, as the kernels see it.
struct Task {
  const char* op;
  ScoresShape shape;
  ScoreOptions options;
  Pages rows;  // x or q
  Pages keys;
  const Tensor& out;
  Tiling tiling;  // of out
  Mask mask;
};

Status check_dtypes(const Argument& input, const std::optional<Tensor>& mask) {
  ONCHIP_TRY(check_operand(input, {DType::kBFloat16}, input.tensor.device));
  if (!mask) return Status::ok();
  return check_operand({input.op, "mask", *mask},
                       {DType::kBool, DType::kFloat16, DType::kBFloat16, DType::kFloat32},
                       mask->device);
}

uint32_t bits_of(double value) { return std::bit_cast<uint32_t>(static_cast<float>(value)); }

Job job_of(const ScoresShape& shape, const ScoreOptions& options) {
  const KeyRange first = Band(options, shape.num_queries, shape.num_keys).any_keys_of({0, 1});
  Job job{};
  job.num_keys = static_cast<int32_t>(shape.num_keys);
  job.first_begin = static_cast<int32_t>(first.begin);
  job.first_end = static_cast<int32_t>(first.end);
  job.scale = bits_of(options.scale);
  job.softcap = bits_of(options.softcap);
  job.inverse_softcap = options.softcap == 0 ? 0 : bits_of(1 / options.softcap);
  return job;
}

// An attention mask that is the same for every head, or for the whole batch, is sent once.
Pages mask_pages(Task& task, Job& job) {
  Tiling tiling = task.tiling;
  int64_t num_masks = task.shape.num_heads;
  int64_t heads_per_mask = 1;
  if (task.shape.head_dim != 0 && !task.mask.has_spoiled_tokens()) {
    Tensor& mask = *task.mask.given;
    if (mask.strides[1] == 0) heads_per_mask = std::exchange(mask.shape.sizes[1], 1);
    if (mask.strides[0] == 0) mask.shape.sizes[0] = 1;
    num_masks = tiling.num_matrices = num_matrices(mask);
  }
  job.num_masks = static_cast<int32_t>(num_masks);
  job.heads_per_mask = static_cast<int32_t>(heads_per_mask);
  return {"mask", kWideTileBytes, tiling.num_tiles(),
          [&task, tiling] { return to_tiles(task.mask, tiling, task.options); }};
}

Status run_task(Task task) {
  task.shape.masked = task.mask.exists();
  Job job = job_of(task.shape, task.options);
  const Pages mask = task.shape.masked ? mask_pages(task, job) : Pages{};
  const Pages out{"out", kTileBytes, task.tiling.num_tiles()};
  const auto plan = [&](const Chip& chip, std::optional<Plan>& result) {
    result = plan_scores(task.shape, chip);
    return Status::ok();
  };
  std::vector<uint8_t> tiles;
  ONCHIP_TRY(run(Launch{task.op, "scores", job, {task.rows, task.keys, mask, out}, plan}, tiles));
  probabilities_from_tiles(tiles, task.tiling, task.out);
  return Status::ok();
}

}  // namespace

Status softmax(const SoftmaxProblem& problem) {
  constexpr const char* kOp = "softmax";
  ONCHIP_TRY(check_dtypes({kOp, "x", problem.x}, problem.mask));
  Tiling tiling = tiling_of(problem.x, /*transposed=*/true);
  ScoresShape shape{tiling.num_matrices, tiling.rows, tiling.cols};
  if (problem.options.causal == Causal::kNone) {
    tiling.pitch = tiling.rows;
    shape = softmax_shape(tiling.num_matrices * tiling.rows, tiling.cols);
  }
  // A NaN becomes the infinity that scores highest.
  const uint16_t for_nan = std::signbit(problem.options.scale) ? kMinusInfinity : kPlusInfinity;
  return run_task({.op = kOp,
                   .shape = shape,
                   .options = problem.options,
                   .rows = {"x", kTileBytes, tiling.num_tiles(),
                            [&] { return to_tiles(problem.x, tiling, {}, for_nan); }},
                   .keys = {},
                   .out = problem.y,
                   .tiling = tiling,
                   .mask = {.given = problem.mask, .spoiled_queries = {}, .spoiled_keys = {}}});
}

Status attention_probs(const AttentionProblem& problem) {
  constexpr const char* kOp = "attention_probs";
  ONCHIP_TRY(check_dtypes({kOp, "q", problem.q}, problem.mask));
  Tiling q = tiling_of(problem.q, /*transposed=*/true);
  Tiling k = tiling_of(problem.k, /*transposed=*/false);
  if (q.cols > kMaxHeadDim) {
    return unsupported(kOp, ": q has dim ", q.cols, "; tenstorrent takes up to ", kMaxHeadDim);
  }
  ONCHIP_TRY(check_size(kOp, {"q", kTileBytes, q.num_tiles()}));  // before any of them is read
  ONCHIP_TRY(check_size(kOp, {"k", kTileBytes, k.num_tiles()}));
  const std::vector<Columns> channels = arrange_channels(problem);
  q.cols = k.cols = std::ssize(channels.front());
  const int64_t heads_per_key_head = q.num_matrices / k.num_matrices;
  return run_task(
      {.op = kOp,
       .shape = {.num_heads = q.num_matrices,
                 .num_queries = q.rows,
                 .num_keys = k.rows,
                 .head_dim = q.tiles_across() * kTileSide,
                 .heads_per_key_head = heads_per_key_head},
       .options = problem.options,
       .rows = {"q", kTileBytes, q.num_tiles(), [&] { return to_tiles(problem.q, q, channels); }},
       .keys = {"k", kTileBytes, k.num_tiles(), [&] { return key_tiles(problem.k, k, channels); }},
       .out = problem.out,
       .tiling = tiling_of(problem.out, /*transposed=*/true),
       .mask = {.given = problem.mask,
                .spoiled_queries = find_spoiled_tokens(problem.q),
                .spoiled_keys = find_spoiled_tokens(problem.k),
                .heads_per_key_head = heads_per_key_head}});
}

}  // namespace onchip::tenstorrent
