// A block copies one token's row of the table.
#include "cuda/device/real.cuh"
#include "cuda/layout/hardware.h"
#include "cuda/ptx/control.cuh"
#include "cuda/runtime/launch.h"
#include "cuda/tokens/tokens.h"

namespace onchip::cuda {
namespace {

constexpr int kThreads = 512;

struct EmbedParams {
  DeviceMatrix<const char> table;
  DeviceMatrix<const int32_t> tokens;
  DeviceMatrix<char> out;   // of the first sequence
  int64_t sequence_stride;  // of out
  int64_t vocabulary;
  int64_t hidden;
  uint32_t num_tokens;  // in a sequence
};

// `from` is null for a row of `fill`.
template <class Word>
__device__ void copy_row(const EmbedParams& p, char* to, const char* from, Word fill) {
  const int64_t num_words = p.hidden * p.table.element_bytes / sizeof(Word);
#pragma unroll 1
  for (int64_t i = threadIdx.x; i < num_words; i += kThreads) {
    Word word = fill;
    if (from != nullptr) word = reinterpret_cast<const Word*>(from)[i * p.table.col_stride];
    reinterpret_cast<Word*>(to)[i * p.out.col_stride] = word;
  }
}

__global__ void __launch_bounds__(kThreads) embed_tokens(const __grid_constant__ EmbedParams p) {
  const int64_t sequence = blockIdx.x / p.num_tokens;
  const int64_t index = blockIdx.x % p.num_tokens;
  const int size = p.table.element_bytes;
  char* to = address_in(p.out, index, 0) + sequence * p.sequence_stride * size;
  ptx::wait_for_preceding_kernel();
  ptx::release_next_kernel();

  const int32_t token = *address_in(p.tokens, sequence, index);
  const bool exists = token >= 0 && token < p.vocabulary;
  const char* from = exists ? address_in(p.table, token, 0) : nullptr;
  const uint32_t fill = token == kNoToken ? 0 : ~0U;  // all bits set is a NaN in every type
  if (p.table.in_eights && p.out.in_eights && p.sequence_stride * size % kVectorBytes == 0) {
    copy_row(p, to, from, uint4{fill, fill, fill, fill});
  } else if (size == sizeof(fill)) {
    copy_row(p, to, from, fill);
  } else {
    copy_row(p, to, from, static_cast<uint16_t>(fill));
  }
}

}  // namespace

Status embed(const EmbedProblem& problem, const DeviceInfo& device) {
  const Shape& shape = problem.out.shape;
  if (shape.empty()) return Status::ok();
  const EmbedParams params{.table = on_device<const char>(matrix_at(problem.table, 0)),
                           .tokens = on_device<const int32_t>(matrix_at(problem.tokens, 0)),
                           .out = on_device<char>(matrix_at(problem.out, 0)),
                           .sequence_stride = problem.out.strides[0],
                           .vocabulary = problem.table.shape[0],
                           .hidden = shape[2],
                           .num_tokens = static_cast<uint32_t>(shape[1])};
  const Launch config{.kernel = reinterpret_cast<const void*>(&embed_tokens),
                      .grid = dim3(shape[0] * shape[1]),
                      .num_threads = kThreads,
                      .overlap = device.can_overlap,
                      .stream = static_cast<cudaStream_t>(problem.stream)};
  ONCHIP_TRY(lift_limits(config.kernel, Carveout::kShared, device));
  return launch(config, &params);
}

}  // namespace onchip::cuda
