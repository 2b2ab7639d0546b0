// logits = rms_norm(x) * w^T, for a dense 16-bit w.
//
// Reading w sets the time. One block on each SM holds x in shared memory, and each of its warps
// streams bands of w's rows with no barrier between them. An x that does not fit goes in chunks of
// K, whose products add up in the logits.
#include <algorithm>

#include "core/math.h"
#include "cuda/ptx/control.cuh"
#include "cuda/runtime/launch.h"
#include "cuda/tokens/head_band.cuh"
#include "cuda/tokens/tokens.h"

namespace onchip::cuda {
namespace head {
namespace {

template <class Element, bool kWide>
__global__ void __launch_bounds__(kThreads, 1) multiply_head(const __grid_constant__ Params p) {
  // Adjacent bands go to different blocks, so that a last, partial round still uses every SM.
  const int64_t first_row = (warp_index() * gridDim.x + blockIdx.x) * kBandRows;
  const int64_t round_rows = kWarps * gridDim.x * kBandRows;
  if (first_row < p.n) Band<Element, kWide>(p, first_row).prefetch();
  ptx::wait_for_preceding_kernel();
  ptx::release_next_kernel();

  const Terms<Element> terms(p);
  terms.choose_scales();
#pragma unroll 1
  for (int first = 0; first < max(p.k, 1); first += p.chunk_cols) {
    terms.stage(first);
#pragma unroll 1
    for (int64_t row = first_row; row < p.n; row += round_rows) {
      Band<Element, kWide> band(p, row);
      band.multiply(terms, first);
      band.store(terms, /*adds=*/first > 0);
    }
  }
}

template <class Element>
const void* kernel_for(bool wide) {
  return reinterpret_cast<const void*>(wide ? &multiply_head<Element, true>
                                            : &multiply_head<Element, false>);
}

Status check_limits(const HeadProblem& problem) {
  const DType dtype = problem.x.dtype;
  if (size_of(dtype) != 2 || problem.w.dtype != dtype) {
    return invalid_type("output_head: x is ", dtype, " and w is ", problem.w.dtype,
                        "; on a GPU, pass both as float16 or both as bfloat16");
  }
  if (problem.x.shape[1] <= kMaxWeightDim) return Status::ok();
  return unsupported("output_head: K is ", problem.x.shape[1], "; a GPU takes up to ",
                     kMaxWeightDim);
}

// As few chunks as fit, of even length.
int chunk_cols_for(int num_tokens, int k, const DeviceInfo& device) {
  const int room = std::min(kMaxSharedBytes, device.block_shared_bytes) - int{sizeof(Header)};
  const int most_steps = (room / num_tokens - kPaddingBytes) / (kStepCols * kColBytes);
  const int num_steps = std::max(ceil_div(k, kStepCols), 1);
  return ceil_div(num_steps, ceil_div(num_steps, most_steps)) * kStepCols;
}

Matrix rows_from(const Tensor& tensor, int64_t first) {
  Matrix matrix = matrix_at(tensor, 0);
  matrix.data = matrix.address(first, 0);
  return matrix;
}

Status launch_pass(const HeadProblem& problem, int64_t first_token, const DeviceInfo& device) {
  const auto num_tokens =
      static_cast<int>(std::min<int64_t>(problem.x.shape[0] - first_token, kMaxTokens));
  const auto k = static_cast<int>(problem.x.shape[1]);
  const Params params{
      .x = on_device<const char>(rows_from(problem.x, first_token)),
      .w = on_device<const char>(matrix_at(problem.w, 0)),
      .norm = on_device(k == 0 ? std::nullopt : row_of(problem.norm), problem.norm_eps),
      .logits = on_device<float>(rows_from(problem.logits, first_token)),
      .n = problem.w.shape[0],
      .k = k,
      .num_tokens = num_tokens,
      .chunk_cols = chunk_cols_for(num_tokens, k, device)};
  const Launch config{
      .kernel = params.x.dtype == DType::kFloat16 ? kernel_for<__half>(params.w.in_eights)
                                                  : kernel_for<__nv_bfloat16>(params.w.in_eights),
      .grid = dim3(std::min<int64_t>(ceil_div(params.n, kBandRows), device.num_sms)),
      .num_threads = kThreads,
      .shared_bytes = int{sizeof(Header)} + num_tokens * token_bytes(params.chunk_cols),
      .overlap = device.can_overlap,
      .stream = static_cast<cudaStream_t>(problem.stream)};
  ONCHIP_TRY(lift_limits(config.kernel, Carveout::kCache, device));
  return launch(config, &params);
}

}  // namespace
}  // namespace head

Status output_head(const HeadProblem& problem, const DeviceInfo& device) {
  ONCHIP_TRY(head::check_limits(problem));
  for (int64_t first = 0; first < problem.x.shape[0]; first += head::kMaxTokens)
    ONCHIP_TRY(head::launch_pass(problem, first, device));
  return Status::ok();
}

}  // namespace onchip::cuda
