// A block's tokens pass through shared memory, so that both their reads and their writes coalesce.
#include "cuda/gemm/reorder.h"

#include "cuda/device/piece.cuh"
#include "cuda/plan/linear_plan.h"
#include "cuda/ptx/control.cuh"
#include "cuda/ptx/shared.cuh"
#include "cuda/runtime/launch.h"

namespace onchip::cuda {
namespace {

constexpr int kThreads = 512;
// Tokens of a block share their reads of the map, which is twice as large as each of them.
constexpr int kMaxTokens = 4;
constexpr int kBlocksPerSm = 2;

struct ReorderParams {
  DeviceMatrix<const uint16_t> x;
  DeviceWeight w;
  char* ordered;
  int m;
  int k;
  int row_bytes;
  int block_tokens;
};

template <int kWidth>
__device__ void scatter_tokens(const ReorderParams& p, Range tokens) {
#pragma unroll 1
  for (int index = threadIdx.x; index < p.k / kWidth; index += kThreads) {
    const Piece<kWidth> piece(p.x, p.w, tokens.begin, index);
    typename Piece<kWidth>::Values values[kMaxTokens];
#pragma unroll
    for (int i = 0; i < kMaxTokens; ++i)
      values[i] = piece.read(min(i, tokens.size - 1) * p.x.row_stride);
#pragma unroll
    for (int i = 0; i < kMaxTokens; ++i) {
      auto* row = ptx::shared_pointer<uint16_t>(ptx::shared_base() + i * p.row_bytes);
      for (int j = 0; j < kWidth; ++j) {
        if (i < tokens.size) row[piece.slots.at[j]] = values[i].at[j];
      }
    }
  }
}

__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    reorder_tokens(const __grid_constant__ ReorderParams p) {
  const int first = blockIdx.x * p.block_tokens;
  const Range tokens{first, min(p.block_tokens, p.m - first)};
  const int num_vectors = tokens.size * p.row_bytes / kVectorBytes;
  auto* staged = ptx::shared_pointer<uint4>(ptx::shared_base());
  for (int i = threadIdx.x; i < num_vectors; i += kThreads) staged[i] = {};
  ptx::wait_for_preceding_kernel();
  ptx::release_next_kernel();
  __syncthreads();  // slots that get no input are zero

  has_wide_pieces(p.x, p.w) ? scatter_tokens<8>(p, tokens) : scatter_tokens<1>(p, tokens);
  __syncthreads();  // every input has landed

  auto* ordered = reinterpret_cast<uint4*>(p.ordered + int64_t{first} * p.row_bytes);
  for (int i = threadIdx.x; i < num_vectors; i += kThreads) ordered[i] = staged[i];
}

}  // namespace

Status reorder_x(const LinearProblem& problem, int row_bytes, const DeviceInfo& device,
                 Matrix& ordered) {
  const Matrix& x = problem.x;
  const int64_t most_tokens = std::min<int64_t>(x.rows / (kBlocksPerSm * device.num_sms),
                                                device.shared_bytes_for(kBlocksPerSm) / row_bytes);
  const ReorderParams params{
      .x = on_device<const uint16_t>(x),
      .w = on_device(problem.w),
      .ordered = static_cast<char*>(problem.options.scratch.data),
      .m = static_cast<int>(x.rows),
      .k = static_cast<int>(x.cols),
      .row_bytes = row_bytes,
      .block_tokens = static_cast<int>(std::clamp<int64_t>(most_tokens, 1, kMaxTokens))};
  ordered = {params.ordered, x.dtype, x.rows, row_bytes / 2, row_bytes / 2, 1};
  const Launch config{.kernel = reinterpret_cast<const void*>(&reorder_tokens),
                      .grid = dim3(ceil_div(params.m, params.block_tokens)),
                      .num_threads = kThreads,
                      .shared_bytes = params.block_tokens * row_bytes,
                      .overlap = problem.options.overlap && device.can_overlap,
                      .stream = static_cast<cudaStream_t>(problem.stream)};
  ONCHIP_TRY(lift_limits(config.kernel, Carveout::kShared, device));
  return launch(config, &params);
}

}  // namespace onchip::cuda
