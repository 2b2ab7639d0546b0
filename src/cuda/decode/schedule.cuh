// Which items a block takes, worked out by each of its warps from the sequences' lengths.
#pragma once

#include "cuda/decode/params.h"
#include "cuda/plan/tuning.h"

namespace onchip::cuda::decode {

__device__ inline int lane() { return threadIdx.x % kWarpSize; }

struct SequenceKeys {
  bool is_valid;
  Band<int> band;
  Interval<int> keys;  // that some query sees

  __device__ SequenceKeys(const DecodeParams& p, int index)
      : SequenceKeys(p, p.lengths.data == nullptr ? p.most_keys : p.lengths.at(index, 0), 0) {}

  __device__ int num_tiles() const { return ceil_div(keys.size(), kDecodeTileKeys); }
  __device__ int item_units() const { return num_tiles() + tuning::kItemStartUnits; }

 private:
  __device__ SequenceKeys(const DecodeParams& p, int64_t length, int /*tag*/)
      : is_valid(0 <= length && length <= p.most_keys),
        band(p.options, p.rule.band.num_queries(), is_valid ? static_cast<int>(length) : 0),
        keys{band.keys_of(0).begin, band.keys_of(band.num_queries() - 1).end} {}
};

struct ItemRow {
  int query;
  int head;
};

struct Item {
  int sequence;
  int index;  // within the sequence

  __device__ int key_head(const DecodeParams& p) const { return p.by_head_items.divide(index); }
  __device__ int first_row(const DecodeParams& p) const {
    return (index - key_head(p) * p.head_items) * kItemRows;
  }
  __device__ int num_rows(const DecodeParams& p) const {
    return min(p.num_rows - first_row(p), kItemRows);
  }

  __device__ ItemRow row(const DecodeParams& p, int within) const {
    const int counted = first_row(p) + within;
    const int query = p.by_group_heads.divide(counted);
    return {query, (key_head(p) - query) * p.group_heads + counted};
  }
};

// The block's range of units, and where it starts.
struct Share {
  int64_t size;  // of every block's
  int64_t left;  // of this block's
  Item item{};
  int first_unit = 0;  // within that item

  __device__ explicit Share(const DecodeParams& p) {
    int64_t total = 0;
#pragma unroll 1
    for (int first = 0; first < p.batch; first += kWarpSize) total += units_of(p, first + lane());
    total = __shfl_sync(~0U, sum_up_to_lane(total), kWarpSize - 1);
    size = max(divide(total + gridDim.x - 1, gridDim.x), int64_t{p.plan.num_warps});
    left = min(size, total - blockIdx.x * size);
    if (left > 0) find_start(p, blockIdx.x * size);
  }

  // To the start of the next item.
  __device__ void advance(const DecodeParams& p, int num_units) {
    left -= num_units;
    first_unit = 0;
    if (++item.index == p.sequence_items) item = {item.sequence + 1, 0};
  }

  // A division of 64 bits is a subroutine of some 100 instructions.
  __device__ static int64_t divide(uint64_t a, uint64_t b) {
    return (a | b) >> 32 == 0 ? static_cast<uint32_t>(a) / static_cast<uint32_t>(b) : a / b;
  }

 private:
  __device__ static int64_t units_of(const DecodeParams& p, int sequence) {
    return sequence < p.batch ? int64_t{SequenceKeys(p, sequence).item_units()} * p.sequence_items
                              : 0;
  }

  __device__ static int64_t sum_up_to_lane(int64_t value) {
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int64_t below = __shfl_up_sync(~0U, value, distance);
      if (lane() >= distance) value += below;
    }
    return value;
  }

  __device__ void find_start(const DecodeParams& p, int64_t unit) {
#pragma unroll 1
    for (int first = 0;; first += kWarpSize) {
      const int64_t own = units_of(p, first + lane());
      const int64_t end = sum_up_to_lane(own);
      const int passed = __popc(__ballot_sync(~0U, end <= unit));
      if (passed < kWarpSize) {
        unit -= __shfl_sync(~0U, end - own, passed);
        item.sequence = first + passed;
        break;
      }
      unit -= __shfl_sync(~0U, end, kWarpSize - 1);
    }
    const int item_units = SequenceKeys(p, item.sequence).item_units();
    item.index = static_cast<int>(divide(unit, item_units));
    first_unit = static_cast<int>(unit - int64_t{item.index} * item_units);
  }
};

// The start of a block's scratch memory: the item that it begins and later blocks finish.
struct alignas(16) Handoff {
  Item item;
  int num_later = 0;
};

// A block's parts lie [first item][last item], so an item's later parts are a block apart.
__device__ inline float* scratch_of(const DecodeParams& p, int block) {
  return p.scratch + block * p.plan.block_floats();
}

__device__ inline float* part_of(const DecodeParams& p, int block, bool is_last) {
  return scratch_of(p, block) + 8 + (is_last ? p.plan.part_floats() : 0);
}

}  // namespace onchip::cuda::decode
