#include "cuda/attention/head.cuh"
#include "cuda/fused/passes.h"
#include "cuda/runtime/launch.h"

namespace onchip::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kRun = kVectorBytes / 2;

// The release is late, so that the next kernel's blocks find the SMs equally empty.
__device__ void begin_pass() {
  ptx::wait_for_preceding_kernel();
  ptx::release_next_kernel();
}

template <class Params>
Status launch_pass(void (*kernel)(Params), const Params& params, int64_t num_blocks, bool overlap,
                   Stream stream, const DeviceInfo& device) {
  constexpr int kMostBlocksPerSm = 64;
  return launch(
      {.kernel = reinterpret_cast<const void*>(kernel),
       .grid = dim3(std::clamp<int64_t>(num_blocks, 1, kMostBlocksPerSm * device.num_sms)),
       .num_threads = kThreads,
       .overlap = overlap && device.can_overlap,
       .stream = static_cast<cudaStream_t>(stream)},
      &params);
}

struct NormParams {
  DeviceMatrix<const char> x;
  DeviceNorm norm;
  DeviceMatrix<char> normed;
  int64_t m;
  int k;
};

// Zeros past k.
template <class Element>
__device__ void load_run(float (&values)[kRun], const DeviceMatrix<const char>& from, int64_t row,
                         int first, int k, DType dtype) {
  if (from.in_eights && from.dtype == dtype) {
    const auto run =
        Packet<Element, kRun>::at(reinterpret_cast<const Element*>(address_in(from, row, first)));
    for (int i = 0; i < kRun; ++i) values[i] = run[i];
  } else {
    for (int i = 0; i < kRun; ++i) values[i] = first + i < k ? load_real(from, row, first + i) : 0;
  }
}

// A block takes a token at a time.
template <class Element>
__global__ void __launch_bounds__(kThreads) norm_tokens(const __grid_constant__ NormParams p) {
  __shared__ double warp_squares[kWarps];
  begin_pass();
  for (int64_t token = blockIdx.x; token < p.m; token += gridDim.x) {
    float values[kRun];
    double squares = 0;
#pragma unroll 2
    for (int first = threadIdx.x * kRun; first < p.k; first += kThreads * kRun) {
      load_run<Element>(values, p.x, token, first, p.k, p.x.dtype);
      for (const double value : values) squares += value * value;
      if (first * p.norm.weights.element_bytes % 32 == 0)
        ptx::prefetch_l2(address_in(p.norm.weights, 0, first));
    }
    warp_squares[threadIdx.x / kWarpSize] = sum_over_warp(squares);
    __syncthreads();  // every warp's sum is there
    squares = 0;
    for (const double each : warp_squares) squares += each;
    const auto factor = static_cast<float>(rms_factor(squares, p.norm));
    for (int first = threadIdx.x * kRun; first < p.k; first += kThreads * kRun) {
      float weights[kRun];
      load_run<Element>(values, p.x, token, first, p.k, p.x.dtype);
      load_run<Element>(weights, p.norm.weights, 0, first, p.k, p.x.dtype);
      for (int i = 0; i < kRun; ++i) values[i] = values[i] * factor * weights[i];
      Packet<Element, kRun>::store(reinterpret_cast<Element*>(address_in(p.normed, token, first)),
                                   values, 1);
    }
    __syncthreads();  // and has been read
  }
}

struct FinishParams {
  DeviceMatrix<const char> product;
  DeviceMatrix<const char> residual;
  DeviceMatrix<char> y;
  Activation activation;
  int64_t num_pieces;  // of a row each, and of a column for each thread
  int row_pieces;
  int width;
};

template <class Output>
__global__ void __launch_bounds__(kThreads) finish_tokens(const __grid_constant__ FinishParams p) {
  begin_pass();
  for (int64_t piece = blockIdx.x; piece < p.num_pieces; piece += gridDim.x) {
    const int64_t token = piece / p.row_pieces;
    const int col = (piece - token * p.row_pieces) * kThreads + threadIdx.x;
    if (col >= p.width) continue;
    const auto* row = reinterpret_cast<const float*>(address_in(p.product, token, 0));
    float value = p.activation == Activation::kNone
                      ? row[col]
                      : gated(p.activation, row[2 * col], row[2 * col + 1]);
    if (p.residual.data != nullptr) value += load_real(p.residual, token, col);
    *reinterpret_cast<Output*>(address_in(p.y, token, col)) = Output(value);
  }
}

struct AppendParams : AttendTask {
  DeviceAttendFusions fusions;
  int64_t num_heads;  // of keys and values, in all new tokens
};

// A warp takes a head at a time.
template <class Element>
__global__ void __launch_bounds__(kThreads) append_heads(const __grid_constant__ AppendParams p) {
  begin_pass();
  const int num_queries = p.rule.band.num_queries();
  for (int64_t index = blockIdx.x * kWarps + threadIdx.x / kWarpSize; index < p.num_heads;
       index += gridDim.x * kWarps) {
    const bool is_value = index % 2 != 0;
    const int token = p.by_key_heads.divide(index / 2);
    const int key_head = index / 2 - token * p.key_heads;
    const int batch = token / num_queries;
    const int query = token - batch * num_queries;
    const DeviceSequence sequence = sequence_of_length(p, batch, length_of(p, batch).value());
    const int position = position_of(sequence, query);
    if (position < 0) continue;
    Head<Element, kMaxHeadDim> head;
    head.aim(new_head(p, p.fusions, is_value, batch, key_head, query));
    head.load(p.fusions);
    uint16_t* row = cache_row(p, is_value, page_of(p, batch, position), key_head, position);
    if (row != nullptr) head.store(p.fusions, position, row, is_value ? p.value_dim : p.key_dim);
  }
}

}  // namespace

Status norm_rows(const LinearProblem& problem, const Matrix& normed, const DeviceInfo& device) {
  const NormParams params{on_device<const char>(problem.x),
                          on_device(problem.fusions.norm, problem.fusions.norm_eps),
                          on_device<char>(normed), normed.rows, static_cast<int>(normed.cols)};
  return launch_pass(
      normed.dtype == DType::kFloat16 ? norm_tokens<__half> : norm_tokens<__nv_bfloat16>, params,
      params.m, problem.options.overlap, problem.stream, device);
}

Status finish_rows(const Matrix& product, const LinearProblem& problem, const DeviceInfo& device) {
  const Matrix& y = problem.y;
  const auto row_pieces = static_cast<int>(ceil_div(y.cols, kThreads));
  const FinishParams params{on_device<const char>(product),
                            on_device<const char>(problem.fusions.residual.value_or(Matrix{})),
                            on_device<char>(y),
                            problem.fusions.activation,
                            y.rows * row_pieces,
                            row_pieces,
                            static_cast<int>(y.cols)};
  return launch_pass(y.dtype == DType::kFloat32   ? finish_tokens<float>
                     : y.dtype == DType::kFloat16 ? finish_tokens<__half>
                                                  : finish_tokens<__nv_bfloat16>,
                     params, params.num_pieces, problem.options.overlap, problem.stream, device);
}

Status append_tokens(const AttendProblem& problem, const DeviceInfo& device) {
  const Shape& q = problem.q.shape;
  const AppendParams params{task_of(problem), on_device(problem.fusions),
                            2 * q[0] * problem.k.shape[1] * q[2]};
  return launch_pass(
      problem.q.dtype == DType::kFloat16 ? append_heads<__half> : append_heads<__nv_bfloat16>,
      params, ceil_div(params.num_heads, kWarps), problem.options.overlap, problem.stream, device);
}

}  // namespace onchip::cuda
