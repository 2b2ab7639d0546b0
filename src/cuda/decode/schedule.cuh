// Which keys of which items a block takes. Each of its warps works that out for itself.
#pragma once

#include "cuda/attention/sequence.cuh"
#include "cuda/decode/params.h"
#include "cuda/plan/tuning.h"
#include "cuda/ptx/control.cuh"

namespace onchip::cuda::decode {

// The rows of an item.
struct ItemRows {
  int batch;
  int first_query;  // of the sequence
  int key_head;
  int first;
  int count;

  __device__ Row at(const DecodeParams& p, int index) const {
    return unit_of(p, key_head, first + index);
  }
};

__device__ inline ItemRows rows_of(const DecodeParams& p, const ItemPlace& place) {
  const DeviceSequence& sequence = place.sequence;
  const int first = place.slot * p.plan.item_rows();
  return {
      sequence.batch, sequence.first_query, place.key_head, first,
      ptx::uniform(min(sequence.band.num_queries() * p.group_heads - first, p.plan.item_rows()))};
}

// The value that an index had while the preceding kernel ran, if there is one.
struct Assumption {
  const int32_t* word = nullptr;
  int value = 0;

  __device__ Index reread(bool wide) const {
    return word == nullptr ? Index{value} : read_index(word, wide);
  }
};

// What a block takes of one item. The item's blocks are consecutive.
struct Segment {
  ItemPlace place;
  Interval<int> keys;
  int rank;
  int num_ranks;
  bool is_last = true;  // of the block's

  // Loops over what came from memory would be compiled for lanes that part ways.
  __device__ void mark_uniform() {
    for (int* field : {&keys.begin, &keys.end, &rank, &num_ranks, &place.key_head})
      *field = ptx::uniform(*field);
    is_last = __all_sync(~0U, is_last);
  }
};

// A box of keys must not straddle two pages.
__device__ inline Interval<int> keys_seen(const DecodeParams& p, const DeviceSequence& sequence,
                                          int first_query, int last_query) {
  const Interval<int> keys = sequence.band.keys_of(first_query, last_query);
  return {p.plan.copies_boxes && keys.size() > 0 ? keys.begin & -kWarpKeys : keys.begin, keys.end};
}

// The tiles from `first` up to `end`.
__device__ inline Interval<int> tiles_within(Interval<int> keys, int first, int end) {
  return {keys.begin + first * kWarpKeys, min(keys.begin + end * kWarpKeys, keys.end)};
}

// With a cluster for each item.
__device__ inline Segment cluster_segment(const DecodeParams& p) {
  const int index = p.plan.by_cluster_size.divide(blockIdx.x);
  const int rank = blockIdx.x - index * p.plan.cluster_size;
  const ItemPlace place = place_of(p, p.plan.order, index);
  const ItemRows rows = rows_of(p, place);
  Interval keys{0, 0};
  if (rows.count > 0)
    keys = keys_seen(p, place.sequence, rows.at(p, 0).query, rows.at(p, rows.count - 1).query);
  const int tiles =
      p.plan.by_cluster_size.divide(ceil_div(keys.size(), kWarpKeys) + p.plan.cluster_size - 1);
  return {place, tiles_within(keys, rank * tiles, (rank + 1) * tiles), rank, p.plan.cluster_size};
}

// An item costs a unit for each tile of keys, and a few for its start. The blocks take equal ranges
// of all units, which the plan promises to fit in 31 bits.
class Range {
 public:
  __device__ void find(const DecodeParams& p) {
    first_length_ = own_length(p, 0);
    unsigned own_units = units_of(p, 0, first_length_);
#pragma unroll 1
    for (int first = kWarpSize; first < p.num_sequences; first += kWarpSize)
      own_units += units_of(p, first, own_length(p, first));
    const int total = __reduce_add_sync(~0U, own_units);
    size_ = max(p.plan.by_num_blocks.divide(total + gridDim.x - 1), p.plan.num_warps());
    left_ = min(size_, total - static_cast<int>(blockIdx.x) * size_);
    find_start(p, blockIdx.x * size_);
  }

  // Of this lane's sequence among the first 32.
  __device__ Assumption assumed_length(const DecodeParams& p) const {
    return {p.lengths.at(min(own_lane(), p.num_sequences - 1)), first_length_};
  }

  // Removes the first segment. An empty range gives one with no rows.
  __device__ Segment take(const DecodeParams& p) {
    if (left_ <= 0)
      return {{sequence_of_length(p, 0, 0), 0, p.plan.order.lane_slots()}, {0, 0}, 0, 1};
    if (index_ == sequence_items(p)) {
      index_ = 0;
      length_ = length_of(p, ++sequence_).value();
    }
    const DeviceSequence sequence = sequence_of_length(p, sequence_, length_);
    const int key_head = p.plan.by_lane_slots.divide(index_);
    const int rest = item_units(p, sequence) - first_unit_;
    const int taken = min(left_, rest);
    const int before = ceil_div<unsigned>(first_unit_, size_);
    const int after = ceil_div<unsigned>(rest - taken, size_);
    left_ -= taken;
    const Segment segment{{sequence, key_head, index_ - key_head * p.plan.order.lane_slots()},
                          tiles_within(keys_of(p, sequence), first_unit_, first_unit_ + taken),
                          before,
                          before + 1 + after,
                          left_ == 0};
    first_unit_ = 0;
    ++index_;
    return segment;
  }

 private:
  __device__ static int sequence_items(const DecodeParams& p) {
    return p.key_heads * p.plan.order.lane_slots();
  }

  __device__ static Interval<int> keys_of(const DecodeParams& p, const DeviceSequence& sequence) {
    return keys_seen(p, sequence, 0, sequence.band.num_queries() - 1);
  }

  __device__ static int item_units(const DecodeParams& p, const DeviceSequence& sequence) {
    return ceil_div<unsigned>(keys_of(p, sequence).size(), kWarpKeys) + tuning::kItemStartUnits;
  }

  // The lanes take the 32 sequences from `first` on.
  __device__ static int own_length(const DecodeParams& p, int first) {
    return length_of(p, min(first + own_lane(), p.num_sequences - 1)).value();
  }

  __device__ static int units_of(const DecodeParams& p, int first, int length) {
    const int items = first + own_lane() < p.num_sequences ? sequence_items(p) : 0;
    return item_units(p, sequence_of_length(p, 0, length)) * items;
  }

  __device__ static int sum_up_to_lane(int value) {
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int below = __shfl_up_sync(~0U, value, distance);
      if (own_lane() >= distance) value += below;
    }
    return value;
  }

  __device__ void find_start(const DecodeParams& p, int unit) {
#pragma unroll 1
    for (int first = 0; first < p.num_sequences; first += kWarpSize) {
      const int length = first == 0 ? first_length_ : own_length(p, first);
      const int units = units_of(p, first, length);
      const bool is_passed = sum_up_to_lane(units) <= unit;
      unit -= __reduce_add_sync(~0U, is_passed ? units : 0);
      if (__all_sync(~0U, is_passed)) continue;
      const int passed = __popc(__ballot_sync(~0U, is_passed));
      sequence_ = first + passed;
      length_ = __shfl_sync(~0U, length, passed);
      const unsigned each = item_units(p, sequence_of_length(p, 0, length_));
      index_ = unit / each;
      first_unit_ = unit - index_ * each;
      return;
    }
    left_ = 0;
  }

  int size_ = 0;  // of every block's
  int left_ = 0;  // of this block's
  int first_length_ = 0;
  int sequence_ = 0;
  int length_ = 0;
  int index_ = 0;  // of the item, within the sequence
  int first_unit_ = 0;
};

}  // namespace onchip::cuda::decode
