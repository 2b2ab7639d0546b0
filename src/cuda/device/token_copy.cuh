// Brings tokens of q, k or v into shared memory with the copy engine.
#pragma once

#include <cuda.h>

#include "core/math.h"
#include "cuda/device/barrier.cuh"
#include "cuda/layout/hardware.h"

namespace onchip::cuda {

struct TokenIndex {
  int token;
  int head;
  int batch;
};

// A tile of tokens, as [chunk][token][64 inputs]. What lies past either end arrives as zeros.
__device__ inline void copy_tokens(const CUtensorMap& map, TokenIndex first, int num_tokens,
                                   int dim, uint32_t to, Barrier ready) {
  ready.arrive_expecting(2 * round_up(dim, kChunkInputs) * num_tokens);
#pragma unroll 1
  for (int input = 0; input < dim; input += kChunkInputs) {
    const int32_t corner[] = {input, first.token, first.head, first.batch};
    isa::cp_async_bulk_tensor(isa::space_cluster, isa::space_global,
                              ptx::shared_pointer<char>(to + 2 * input * num_tokens), &map, corner,
                              ready.word());
  }
}

}  // namespace onchip::cuda
