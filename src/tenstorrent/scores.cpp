#include "tenstorrent/scores.h"

#include <bit>
#include <cmath>
#include <utility>

#include "tenstorrent/device.h"
#include "tenstorrent/mask.h"
#include "tenstorrent/plan/planner.h"
#include "tenstorrent/sources.h"
#include "tenstorrent/tiles.h"

namespace onchip::tenstorrent {
namespace {

constexpr int64_t kMaxHeadDim = 256;
constexpr int64_t kMaxBufferBytes = UINT32_MAX;  // which also keeps every index within 31 bits

struct Tiled {
  const char* name;
  const Tensor& tensor;
  Tiling tiling;

  [[nodiscard]] int64_t num_bytes() const { return tiling.num_tiles() * kTileBytes; }
};

// Either operation, as the kernels see it.
struct Task {
  const char* op;
  ScoresShape shape;
  ScoreOptions options;
  Tiled rows;  // x or q
  std::optional<Tiled> keys;
  Tiled out;
  Mask mask;
  Tiling mask_tiling;
  int64_t num_masks;  // a head uses number head / heads_per_mask % num_masks
  int64_t heads_per_mask = 1;

  [[nodiscard]] int64_t mask_bytes() const {
    return mask.exists() ? mask_tiling.num_tiles() * kWideTileBytes : 0;
  }
};

Status check_dtypes(const Argument& input, const std::optional<Tensor>& mask) {
  ONCHIP_TRY(check_operand(input, {DType::kBFloat16}, input.tensor.device));
  if (!mask) return Status::ok();
  return check_operand({input.op, "mask", *mask},
                       {DType::kBool, DType::kFloat16, DType::kBFloat16, DType::kFloat32},
                       mask->device);
}

Status check_size(const char* op, const char* name, int64_t num_bytes) {
  if (num_bytes <= kMaxBufferBytes) return Status::ok();
  return unsupported(op, ": ", name, " takes ", num_bytes, " bytes in tiles, and tenstorrent's ",
                     "limit is ", kMaxBufferBytes, "; pass fewer rows or heads at a time");
}

Status check_size(const char* op, const Tiled& tiled) {
  return check_size(op, tiled.name, tiled.num_bytes());
}

Status check_dram(const Task& task, int64_t dram_bytes) {
  const int64_t total = task.rows.num_bytes() + (task.keys ? task.keys->num_bytes() : 0) +
                        task.mask_bytes() + task.out.num_bytes();
  if (total <= dram_bytes) return Status::ok();
  return unsupported(task.op, ": the arrays take ", total, " bytes in tiles, and the chip has ",
                     dram_bytes, "; pass fewer rows or heads at a time");
}

uint32_t bits_of(double value) { return std::bit_cast<uint32_t>(static_cast<float>(value)); }

std::vector<uint32_t> arguments_of(const Task& task, const Plan& plan, const Greeting& greeting) {
  const auto narrow = [](int64_t value) { return static_cast<int32_t>(value); };
  const ScoreOptions& options = task.options;
  const KeyRange first =
      Band(options, task.shape.num_queries, task.shape.num_keys).any_keys_of({0, 1});
  Job job{.split = plan.split,
          .num_keys = narrow(task.shape.num_keys),
          .first_begin = narrow(first.begin),
          .first_end = narrow(first.end),
          .heads_per_key_head = narrow(task.mask.heads_per_key_head),
          .num_masks = task.mask.exists() ? narrow(task.num_masks) : 0,
          .heads_per_mask = narrow(task.heads_per_mask),
          .scale = bits_of(options.scale),
          .softcap = bits_of(options.softcap),
          .inverse_softcap = options.softcap == 0 ? 0 : bits_of(1 / options.softcap),
          .noc_x = {},
          .noc_y = {}};
  std::copy_n(greeting.noc_x.begin(), plan.grid_cols(), job.noc_x);
  std::copy_n(greeting.noc_y.begin(), plan.grid_rows(), job.noc_y);
  const auto words = std::bit_cast<std::array<uint32_t, sizeof(Job) / sizeof(uint32_t)>>(job);
  return {words.begin(), words.end()};
}

std::vector<Buffer> inputs_of(const Task& task) {
  // A NaN in x becomes the infinity that scores highest.
  const uint16_t for_nan = std::signbit(task.options.scale) ? kMinusInfinity : kPlusInfinity;
  const auto buffer_of = [&](const Tiled& tiled) {
    return Buffer{kTileBytes, to_tiles(tiled.tensor, tiled.tiling, for_nan)};
  };
  std::vector<Buffer> inputs(kOutput);
  inputs[kRowOperand] = buffer_of(task.rows);
  if (task.keys) inputs[kKeyOperand] = buffer_of(*task.keys);
  if (task.mask.exists()) {
    inputs[kMaskOperand] = {kWideTileBytes, to_tiles(task.mask, task.mask_tiling, task.options)};
  }
  return inputs;
}

Program program_of(const Task& task, const Plan& plan, const Greeting& greeting) {
  Program program{.sources = kernel_sources(),
                  .grid_cols = plan.grid_cols(),
                  .grid_rows = plan.grid_rows(),
                  .rings = {},
                  .num_semaphores = kNumSemaphores,
                  .inputs = inputs_of(task),
                  .output_tile_bytes = kTileBytes,
                  .output_bytes = task.out.num_bytes(),
                  .arguments = arguments_of(task, plan, greeting)};
  for (uint32_t ring = 0; ring < kNumRings; ++ring) {
    program.rings.push_back({plan.ring_tiles[ring], tile_bytes_of(ring)});
  }
  return program;
}

Status run(const Task& task) {
  ONCHIP_TRY(check_size(task.op, "mask", task.mask_bytes()));
  return with_chip([&](Runner& runner, const Chip& chip) {
    ONCHIP_TRY(check_dram(task, runner.greeting().dram_bytes));
    const std::optional<Plan> plan = plan_scores(task.shape, chip);
    if (!plan) {
      return unsupported(task.op, ": ", chip.l1_bytes, " bytes of L1 are too few for one strip of ",
                         "queries; raise or unset ONCHIP_TENSTORRENT_L1");
    }
    Program program = program_of(task, *plan, runner.greeting());
    std::vector<uint8_t> tiles;
    ONCHIP_TRY(runner.run(program, tiles));
    probabilities_from_tiles(tiles, task.out.tiling, task.out.tensor);
    return Status::ok();
  });
}

// A mask that is the same for every head, or for every entry of the batch, is sent once.
void drop_repeats(Task& task) {
  Tensor& mask = *task.mask.given;
  if (mask.strides[1] == 0) task.heads_per_mask = std::exchange(mask.shape.sizes[1], 1);
  if (mask.strides[0] == 0) mask.shape.sizes[0] = 1;
  task.num_masks = task.mask_tiling.num_matrices = num_matrices(mask);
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
  shape.masked = problem.mask.has_value();
  const Tiled x{"x", problem.x, tiling};
  ONCHIP_TRY(check_size(kOp, x));
  return run({.op = kOp,
              .shape = shape,
              .options = problem.options,
              .rows = x,
              .keys = std::nullopt,
              .out = {"out", problem.y, tiling},
              .mask = {.given = problem.mask, .spoiled_queries = {}, .spoiled_keys = {}},
              .mask_tiling = tiling,
              .num_masks = shape.num_heads});
}

Status attention_probs(const AttentionProblem& problem) {
  constexpr const char* kOp = "attention_probs";
  ONCHIP_TRY(check_dtypes({kOp, "q", problem.q}, problem.mask));
  const Tiled q{"q", problem.q, tiling_of(problem.q, /*transposed=*/true)};
  const Tiled k{"k", problem.k, tiling_of(problem.k, /*transposed=*/false)};
  const Tiled out{"out", problem.out, tiling_of(problem.out, /*transposed=*/true)};
  if (q.tiling.cols > kMaxHeadDim) {
    return unsupported(kOp, ": q has dim ", q.tiling.cols, "; tenstorrent takes up to ",
                       kMaxHeadDim);
  }
  for (const Tiled& each : {q, k, out}) ONCHIP_TRY(check_size(kOp, each));

  Mask mask{.given = problem.mask,
            .spoiled_queries = find_spoiled_tokens(problem.q),
            .spoiled_keys = find_spoiled_tokens(problem.k),
            .heads_per_key_head = q.tiling.num_matrices / k.tiling.num_matrices};
  Task task{.op = kOp,
            .shape = {.num_heads = q.tiling.num_matrices,
                      .num_queries = q.tiling.rows,
                      .num_keys = k.tiling.rows,
                      .head_dim = q.tiling.tiles_across() * kTileSide,
                      .masked = mask.exists()},
            .options = problem.options,
            .rows = q,
            .keys = k,
            .out = out,
            .mask = std::move(mask),
            .mask_tiling = out.tiling,
            .num_masks = out.tiling.num_matrices};
  if (problem.mask && !task.mask.has_spoiled_tokens()) drop_repeats(task);
  return run(task);
}

}  // namespace onchip::tenstorrent
