// Brings x into shared memory when the copy engine cannot: act-order, or strides and addresses that
// are not multiples of 16 bytes. x is read in its own order, which coalesces, and each input is
// stored to its slot. The block's whole slice of x then stays for the length of the kernel.
#pragma once

#include "cuda/device/scatter.cuh"
#include "cuda/linear/block.cuh"

namespace onchip::cuda {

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

  clear_slots(block.shared, kHeaderBytes, p.plan.ring_offset, num_threads);
  prefetch_slot_map(p.w, p.k, num_threads);
  sync_writers();  // the zeros are down before any input lands

  const bool wide = has_wide_pieces(p.x, p.w);
  if (columns) {
    wide ? scatter_columns<8, kTokenTiles>(p, block) : scatter_columns<1, kTokenTiles>(p, block);
  } else if constexpr (kTokenTiles == 1) {
    const SlotRows rows{block.x(), p.plan.x_pitch, block.tokens, block.units};
    wide ? scatter_rows<8>(p.x, p.w, p.k, rows, num_threads)
         : scatter_rows<1>(p.x, p.w, p.k, rows, num_threads);
  }
  sync_writers();  // every input has landed
}

}  // namespace onchip::cuda
