// Puts x in slot order in shared memory: it is read in its own order, which coalesces, and each
// input is stored to its slot. The block's first `num_threads` threads call these.
#pragma once

#include "cuda/device/piece.cuh"
#include "cuda/plan/linear_plan.h"
#include "cuda/ptx/cache.cuh"
#include "cuda/ptx/control.cuh"
#include "cuda/ptx/shared.cuh"

namespace onchip::cuda {

// Slots that pad a group get no input, and must not hold a NaN.
__device__ inline void clear_slots(uint32_t base, int begin, int end, int num_threads) {
#pragma unroll 1
  for (int offset = begin + 16 * threadIdx.x; offset < end; offset += 16 * num_threads) {
    *ptx::shared_pointer<uint4>(base + offset) = {};
  }
}

__device__ inline void prefetch_slot_map(const DeviceWeight& w, int k, int num_threads) {
  if (w.slot_of_input == nullptr) return;
#pragma unroll 1
  for (int input = 32 * threadIdx.x; input < k; input += 32 * num_threads) {
    ptx::prefetch_l2(w.slot_of_input + input);
  }
}

// Some units of some tokens, as [token][slot].
struct SlotRows {
  uint32_t address;
  int pitch;
  Range tokens;
  Range units;
};

// Reads all of the tokens' inputs and keeps those of the units: cheapest for a few tokens.
template <int kWidth>
__device__ void scatter_rows(const DeviceMatrix<const uint16_t>& x, const DeviceWeight& w, int k,
                             const SlotRows& rows, int num_threads) {
  constexpr int kBatch = kWidth == 1 ? 4 : 2;
  const int num_pieces = k / kWidth;
  const uint32_t first_slot = rows.units.begin * kUnitSlots;
  const uint32_t num_slots = rows.units.size * kUnitSlots;
#pragma unroll 1
  for (int index = threadIdx.x; index < num_pieces; index += kBatch * num_threads) {
    Piece<kWidth> pieces[kBatch];
    for (int i = 0; i < kBatch; ++i) {
      pieces[i] = {x, w, rows.tokens.begin, min(index + i * num_threads, num_pieces - 1)};
    }
    ptx::wait_for_preceding_kernel();
#pragma unroll 1
    for (int token = 0; token < rows.tokens.size; ++token) {
      typename Piece<kWidth>::Values values[kBatch];
      for (int i = 0; i < kBatch; ++i) values[i] = pieces[i].read(token * x.row_stride);
      const uint32_t row = rows.address + token * rows.pitch;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const uint32_t end = index + i * num_threads < num_pieces ? num_slots : 0;
        for (int j = 0; j < kWidth; ++j) {
          const uint32_t slot = pieces[i].slots.at[j] - first_slot;
          if (slot < end) *ptx::shared_pointer<uint16_t>(row + 2 * slot) = values[i].at[j];
        }
      }
    }
  }
}

}  // namespace onchip::cuda
