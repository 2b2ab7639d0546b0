#include "tenstorrent/linear.h"

#include <cmath>

#include "tenstorrent/blocks.h"
#include "tenstorrent/kernels/linear_job.h"
#include "tenstorrent/launch.h"
#include "tenstorrent/plan/linear_plan.h"
#include "tenstorrent/tiles.h"

namespace onchip::tenstorrent {
namespace {

constexpr const char* kOp = "linear";

Status check_dtype(const char* name, const Matrix& matrix) {
  if (matrix.dtype == DType::kBFloat16) return Status::ok();
  return invalid_type(kOp, ": ", name, " is ", matrix.dtype, "; tenstorrent takes only bfloat16");
}

Tiling tiling_of(int64_t rows, int64_t cols) {
  return {.num_matrices = 1, .rows = rows, .cols = cols, .pitch = rows, .transposed = false};
}

Tensor tensor_of(const Matrix& x) {
  return {x.data, x.dtype, {}, {x.rows, x.cols}, {x.row_stride, x.col_stride}};
}

void store_sums(const std::vector<uint8_t>& tiles, const Tiling& tiling,
                const LinearProblem& problem) {
  const auto* sums = reinterpret_cast<const float*>(tiles.data());
  tiling.for_each_row([&](int64_t /*matrix*/, int64_t row) {
    const bool spoiled = is_spoiled(problem.x, row);
    for (int64_t col = 0; col < tiling.cols; ++col) {
      const double bias = problem.bias ? problem.bias->load(0, col) : 0;
      problem.y.store(row, col, spoiled ? NAN : sums[tiling.index_of(0, row, col)] + bias);
    }
  });
}

}  // namespace

Status linear(const LinearProblem& problem) {
  ONCHIP_TRY(check_dtype("x", problem.x));
  ONCHIP_TRY(check_dtype("out", problem.y));
  const Blocks blocks(PlainWeight(problem.w.spec, problem.w.data));
  const LinearShape shape{
      .m = problem.y.rows, .n = problem.y.cols, .num_blocks = blocks.num_blocks()};
  const Tiling inputs = tiling_of(shape.m, blocks.num_slots());
  const Tiling outputs = tiling_of(shape.m, shape.n);

  Launch launch{.op = kOp, .kernels = kOp, .job = {}, .operands = {}, .plan = nullptr};
  launch.job.num_output_tiles = tiles_of(shape.n);
  launch.job.runs_per_block = blocks.runs_per_block();
  launch.operands[kBlockOperand] = {"w", block_bytes(blocks.runs_per_block()),
                                    outputs.tiles_across() * shape.num_blocks,
                                    [&] { return blocks.make(); }};
  launch.operands[kKeyOperand] = {
      "x", kTileBytes, inputs.num_tiles(),
      [&] { return to_tiles(tensor_of(problem.x), inputs, {blocks.inputs()}); }};
  launch.operands[kOutput] = {"out", kWideTileBytes, outputs.num_tiles()};
  launch.plan = [&](const Chip& chip, std::optional<Plan>& plan) {
    const int split_k = problem.options.split_k;
    if (split_k > chip.cols) {
      return unsupported(kOp, ": split_k is ", split_k, "; this grid's rows have ", chip.cols,
                         " cores, so pass no more than that");
    }
    plan = plan_linear(shape, split_k, chip);
    return Status::ok();
  };
  std::vector<uint8_t> tiles;
  ONCHIP_TRY(run(launch, tiles));
  store_sums(tiles, outputs, problem);
  return Status::ok();
}

}  // namespace onchip::tenstorrent
