// Brings x into shared memory when the copy engine cannot: act-order, or strides and addresses that
// are not multiples of 16 bytes. x is read in its own order, which coalesces, and each input is
// stored to its slot. The block's whole slice of x then stays for the length of the kernel.
#pragma once

#include "cuda/device/piece.cuh"
#include "cuda/linear/block.cuh"
#include "cuda/ptx/cache.cuh"

namespace onchip::cuda {

// Each block reads all of x and keeps its own slots: cheapest for a few tokens.
template <int kWidth>
__device__ void scatter_rows(const LinearParams& p, const Block& block) {
  constexpr int kBatch = kWidth == 1 ? 4 : 2;
  const int num_threads = num_consumer_threads(p);
  const int num_pieces = p.k / kWidth;
  const uint32_t first_slot = block.units.begin * kUnitSlots;
  const uint32_t num_slots = block.units.size * kUnitSlots;
#pragma unroll 1
  for (int index = threadIdx.x; index < num_pieces; index += kBatch * num_threads) {
    Piece<kWidth> pieces[kBatch];
    for (int i = 0; i < kBatch; ++i) {
      pieces[i] = {p.x, p.w, block.tokens.begin, min(index + i * num_threads, num_pieces - 1)};
    }
    ptx::wait_for_preceding_kernel();
#pragma unroll 1
    for (int token = 0; token < block.tokens.size; ++token) {
      typename Piece<kWidth>::Values values[kBatch];
      for (int i = 0; i < kBatch; ++i) values[i] = pieces[i].read(token * p.x.row_stride);
      const uint32_t row = block.x() + token * p.plan.x_pitch;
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

// Stores one input's values for 8 tokens in the block that owns its slot.
__device__ inline void send_column(const LinearParams& p, const Block& block, uint32_t columns,
                                   int slot, uint4 column) {
  const int owner = p.by_block_units.divide(slot / unsigned{kUnitSlots});
  const uint32_t address =
      columns + (slot - owner * p.plan.block_units * kUnitSlots) * kSlotColumnBytes;
  if (owner == block.rank) {
    *ptx::shared_pointer<uint4>(address) = column;
  } else {
    ptx::store_cluster(ptx::in_block(address, owner), column);
  }
}

// Each block reads a share of the inputs, for 8 tokens at a time, and sends them on.
template <int kWidth, int kTokenTiles>
__device__ void scatter_columns(const LinearParams& p, const Block& block) {
  const int first = block.rank * p.plan.block_units * (kUnitSlots / kWidth);
  const int count = min(p.plan.block_units * (kUnitSlots / kWidth), p.k / kWidth - first);
#pragma unroll 1
  for (int task = threadIdx.x; task < count * kTokenTiles; task += num_consumer_threads(p)) {
    const int tile = kTokenTiles > 1 && task >= count ? 1 : 0;
    const Piece<kWidth> piece(p.x, p.w, block.tokens.begin, first + task - tile * count);
    ptx::wait_for_preceding_kernel();
    typename Piece<kWidth>::Values values[kTileTokens];
    for (int i = 0; i < kTileTokens; ++i) {
      // Repeating the last token is cheaper than a test around each load.
      values[i] = piece.read(min(tile * kTileTokens + i, block.tokens.size - 1) * p.x.row_stride);
    }
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      const auto pair = [&](int i) {
        return values[i].at[j] | uint32_t{values[i + 1].at[j]} << 16;
      };
      send_column(p, block, block.x() + tile * p.plan.x_pitch, piece.slots.at[j],
                  {pair(0), pair(2), pair(4), pair(6)});
    }
  }
}

template <int kTokenTiles>
__device__ void scatter_x(const LinearParams& p, const Block& block) {
  const bool columns = p.plan.x_path == XPath::kColumns;
  const int num_threads = num_consumer_threads(p);
  const auto sync_writers = [&] {
    if (columns && p.plan.cluster_size > 1) {
      isa::barrier_cluster_arrive();
      isa::barrier_cluster_wait();
    } else {
      ptx::sync_first(num_threads);
    }
  };

  // Slots that pad a group get no input, and must not hold a NaN.
#pragma unroll 1
  for (int offset = kHeaderBytes + 16 * threadIdx.x; offset < p.plan.ring_offset;
       offset += 16 * num_threads) {
    *ptx::shared_pointer<uint4>(block.shared + offset) = {};
  }
  if (p.w.slot_of_input != nullptr) {
#pragma unroll 1
    for (int input = 32 * threadIdx.x; input < p.k; input += 32 * num_threads) {
      ptx::prefetch_l2(p.w.slot_of_input + input);
    }
  }
  sync_writers();  // the zeros are down before any input lands

  const bool wide = has_wide_pieces(p.x, p.w);
  if (columns) {
    wide ? scatter_columns<8, kTokenTiles>(p, block) : scatter_columns<1, kTokenTiles>(p, block);
  } else if constexpr (kTokenTiles == 1) {
    wide ? scatter_rows<8>(p, block) : scatter_rows<1>(p, block);
  }
  sync_writers();  // every input has landed
}

}  // namespace onchip::cuda
