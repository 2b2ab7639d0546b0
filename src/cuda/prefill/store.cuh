// Writes a warp's rows, through shared memory so that each store is 16 bytes.
#pragma once

#include "cuda/prefill/block.cuh"
#include "cuda/prefill/rows.cuh"

namespace onchip::cuda::prefill {

// `first` is the warp's first row.
template <class Element, PrefillKernel kKernel>
__device__ void store_rows(const PrefillParams& p, const DeviceSequence& sequence, Row first,
                           const Rows<Element, kKernel>& rows, uint32_t staging) {
  constexpr int kRowLanes = kChunkBytes / kVectorBytes;
  constexpr int kStepRows = kWarpSize / kRowLanes;
  const int lane = TilePlace::fresh_lane();
  const int num_rows = sequence.band.num_queries() - first.query;
  const int token = sequence.first_query + first.query;
  const int column = lane % kRowLanes * (kVectorBytes / 2);
  uint16_t* out = p.out.row(sequence.batch, first.head, token + lane / kRowLanes) + column;
#pragma unroll
  for (int chunk = 0; chunk < kKernel.dim; chunk += kChunkInputs) {
#pragma unroll
    for (int input = 0; input < kChunkInputs; input += 16) {
      const auto pair = [&](int r, int step) {
        const float* two = rows.sums[r] + (chunk + input) / kQuadLanes + step;
        return round_pair<Element>(two[0], two[1]);
      };
      ptx::store_matrices(staging + swizzled(lane % 16, 2 * input + lane / 16 * kVectorBytes),
                          {pair(0, 0), pair(1, 0), pair(0, 2), pair(1, 2)});
    }
    __syncwarp();  // the chunk is there
#pragma unroll
    for (int step = 0; step < kWarpQueries; step += kStepRows) {
      const int row = step + lane / kRowLanes;
      const uint4 eight = ptx::load_shared(staging + swizzled(row, 2 * column));
      if (row < num_rows && chunk + column < p.value_dim)
        *reinterpret_cast<uint4*>(out + step * p.out.strides.row + chunk) = eight;
    }
    __syncwarp();  // and has been read
  }
  if (p.lse.data == nullptr || lane % kQuadLanes != 0) return;
#pragma unroll
  for (int r = 0; r < kThreadRows; ++r) {
    const int row = lane / kQuadLanes + 8 * r;
    if (row < num_rows) *p.lse.row(sequence.batch, first.head, token + row) = rows.lse(r, p.rule);
  }
}

}  // namespace onchip::cuda::prefill
