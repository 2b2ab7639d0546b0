// Brings x into shared memory when bulk copies cannot: act-order, or strides and addresses that are
// not multiples of 16 bytes. x is read in its own order, which coalesces, and each input is stored
// to its slot. The block's whole slice of x then stays for the length of the kernel.
#pragma once

#include "cuda/linear/block.cuh"
#include "cuda/ptx/cache.cuh"

namespace onchip::cuda {

// The slots of inputs 2 * pair and 2 * pair + 1; -1 for none.
__device__ inline int2 slots_of_pair(const LinearParams& p, int pair, int end) {
  if (pair >= end) return {-1, -1};
  if (p.slot_of_input != nullptr) return reinterpret_cast<const int2*>(p.slot_of_input)[pair];
  return {2 * pair, 2 * pair + 1 < p.k ? 2 * pair + 1 : -1};
}

// Reads two adjacent inputs of any token. Past the last pair it repeats that one,
// which is cheaper than a test around each load.
template <bool kInPairs>
class PairReader {
 public:
  PairReader() = default;

  __device__ PairReader(const LinearParams& p, const Block& block, int pair)
      : from_(p.x.data + block.tokens.begin * p.x.row_stride +
              2 * min(pair, (p.k - 1) / 2) * (kInPairs ? 1 : p.x.col_stride)),
        second_(2 * pair + 1 < p.k ? p.x.col_stride : 0) {}

  __device__ uint32_t read(int64_t token_offset) const {
    const uint16_t* first = from_ + token_offset;
    if constexpr (kInPairs) return *reinterpret_cast<const uint32_t*>(first);
    return first[0] | uint32_t{first[second_]} << 16;
  }

 private:
  const uint16_t* from_;
  int64_t second_;
};

// Each block reads all of x and keeps its own slots: cheapest for a few tokens.
template <bool kInPairs>
__device__ void scatter_rows(const LinearParams& p, const Block& block) {
  constexpr int kBatch = kInPairs ? 8 : 2;
  const int num_threads = num_consumer_threads(p);
  const int num_pairs = ceil_div(p.k, 2);
  const auto put = [&](uint32_t row, int slot, uint16_t value) {
    const uint32_t local = slot - block.units.begin * kUnitSlots;
    if (local < block.units.size * kUnitSlots)
      *ptx::shared_pointer<uint16_t>(row + 2 * local) = value;
  };
#pragma unroll 1
  for (int first = threadIdx.x; first < num_pairs; first += kBatch * num_threads) {
    int2 slots[kBatch];
    PairReader<kInPairs> readers[kBatch];
    for (int i = 0; i < kBatch; ++i) {
      slots[i] = slots_of_pair(p, first + i * num_threads, num_pairs);
      readers[i] = {p, block, first + i * num_threads};
    }
    ptx::wait_for_preceding_kernel();
#pragma unroll 1
    for (int token = 0; token < block.tokens.size; ++token) {
      const uint32_t to = block.shared + p.plan.x_offset + token * p.plan.x_pitch;
      uint32_t values[kBatch];
      for (int i = 0; i < kBatch; ++i) values[i] = readers[i].read(token * p.x.row_stride);
      for (int i = 0; i < kBatch; ++i) {
        put(to, slots[i].x, values[i]);
        put(to, slots[i].y, values[i] >> 16);
      }
    }
  }
}

// Sends one input's values for 8 tokens to the block that owns its slot. `selector` picks the low
// or the high halves of `values`.
__device__ inline void send_column(const LinearParams& p, uint32_t columns, int slot,
                                   const uint32_t* values, uint32_t selector) {
  if (slot < 0) return;
  const int owner = quotient(slot / kUnitSlots, p.per_block_units);
  const int local = slot - owner * p.plan.block_units * kUnitSlots;
  ptx::store_cluster(
      ptx::in_block(columns + local * kSlotColumnBytes, owner),
      {__byte_perm(values[0], values[1], selector), __byte_perm(values[2], values[3], selector),
       __byte_perm(values[4], values[5], selector), __byte_perm(values[6], values[7], selector)});
}

// Each block reads a share of the inputs and sends them on, 8 tokens to a store.
template <int kTokenTiles, bool kInPairs>
__device__ void scatter_columns(const LinearParams& p, const Block& block) {
  constexpr int kTokens = kTokenTiles * kTileTokens;
  constexpr int kBatch = kInPairs ? 2 : 1;
  const int num_threads = num_consumer_threads(p);
  const int share = p.plan.block_units * kUnitSlots / 2;
  const int end = min((block.rank + 1) * share, ceil_div(p.k, 2));
#pragma unroll 1
  for (int first = block.rank * share + threadIdx.x; first < end; first += kBatch * num_threads) {
    int2 slots[kBatch];
    PairReader<kInPairs> readers[kBatch];
    for (int i = 0; i < kBatch; ++i) {
      slots[i] = slots_of_pair(p, first + i * num_threads, end);
      readers[i] = {p, block, min(first + i * num_threads, end - 1)};
    }
    ptx::wait_for_preceding_kernel();
    uint32_t values[kBatch][kTokens];
    int64_t token_offset = 0;
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      for (int i = 0; i < kBatch; ++i) values[i][token] = readers[i].read(token_offset);
      if (token + 1 < block.tokens.size) token_offset += p.x.row_stride;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      for (int tile = 0; tile < kTokenTiles; ++tile) {
        const uint32_t columns = block.shared + p.plan.x_offset + tile * p.plan.x_pitch;
        send_column(p, columns, slots[i].x, values[i] + tile * kTileTokens, 0x5410);
        send_column(p, columns, slots[i].y, values[i] + tile * kTileTokens, 0x7632);
      }
    }
  }
}

template <int kTokenTiles>
__device__ void scatter_x(const LinearParams& p, const Block& block) {
  const bool columns = p.plan.x_path == XPath::kColumns;
  const bool exchanges = columns && p.plan.cluster_size > 1;
  const int num_threads = num_consumer_threads(p);
  const auto sync_writers = [&] {
    if (exchanges) {
      isa::barrier_cluster_arrive();
      isa::barrier_cluster_wait();
    } else {
      ptx::sync_first(num_threads);
    }
  };

  // Slots that pad a group get no input, and must not hold a NaN.
  const int num_bytes = p.plan.x_pitch * (columns ? kTokenTiles : p.plan.tokens);
#pragma unroll 1
  for (int offset = 16 * threadIdx.x; offset < num_bytes; offset += 16 * num_threads) {
    *ptx::shared_pointer<uint4>(block.shared + p.plan.x_offset + offset) = {};
  }
  if (p.slot_of_input != nullptr) {
#pragma unroll 1
    for (int input = 32 * threadIdx.x; input < p.k; input += 32 * num_threads) {
      ptx::prefetch_l2(p.slot_of_input + input);
    }
  }
  sync_writers();  // the zeros are down before any input lands

  if (columns) {
    p.x.in_pairs ? scatter_columns<kTokenTiles, true>(p, block)
                 : scatter_columns<kTokenTiles, false>(p, block);
  } else if constexpr (kTokenTiles == 1) {
    p.x.in_pairs ? scatter_rows<true>(p, block) : scatter_rows<false>(p, block);
  }
  sync_writers();  // every input has landed
}

}  // namespace onchip::cuda
