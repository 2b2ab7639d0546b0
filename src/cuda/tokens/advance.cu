// A thread moves one sequence on.
#include "core/math.h"
#include "cuda/device/real.cuh"
#include "cuda/ptx/control.cuh"
#include "cuda/runtime/launch.h"
#include "cuda/tokens/tokens.h"

namespace onchip::cuda {
namespace {

constexpr int kThreads = 128;

// Each matrix has one row.
struct AdvanceParams {
  DeviceMatrix<int32_t> tokens;
  DeviceMatrix<int32_t> lengths;
  DeviceMatrix<const int32_t> stop_tokens;
  int64_t batch;
  int64_t num_stop_tokens;
  int64_t most_tokens;
};

__global__ void __launch_bounds__(kThreads)
    advance_sequences(const __grid_constant__ AdvanceParams p) {
  ptx::wait_for_preceding_kernel();
  ptx::release_next_kernel();
  const int64_t sequence = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (sequence >= p.batch) return;

  int32_t& token = *address_in(p.tokens, 0, sequence);
  int32_t& length = *address_in(p.lengths, 0, sequence);
  const bool had_ended = length == 0;
  bool ends = had_ended || token == kNoToken || length >= p.most_tokens;
#pragma unroll 4
  for (int64_t i = 0; i < p.num_stop_tokens; ++i) ends |= token == *address_in(p.stop_tokens, 0, i);
  length = ends ? 0 : length + 1;
  if (had_ended) token = kNoToken;
}

}  // namespace

Status advance(const AdvanceProblem& problem, const DeviceInfo& device) {
  if (problem.tokens.shape.empty()) return Status::ok();
  const Matrix stop_tokens = row_of(problem.stop_tokens).value_or(Matrix{});
  const AdvanceParams params{.tokens = on_device<int32_t>(row_of(problem.tokens)),
                             .lengths = on_device<int32_t>(row_of(problem.lengths)),
                             .stop_tokens = on_device<const int32_t>(stop_tokens),
                             .batch = problem.tokens.shape[0],
                             .num_stop_tokens = stop_tokens.cols,
                             .most_tokens = problem.most_tokens};
  return launch({.kernel = reinterpret_cast<const void*>(&advance_sequences),
                 .grid = dim3(ceil_div(params.batch, kThreads)),
                 .num_threads = kThreads,
                 .overlap = device.can_overlap,
                 .stream = static_cast<cudaStream_t>(problem.stream)},
                &params);
}

}  // namespace onchip::cuda
