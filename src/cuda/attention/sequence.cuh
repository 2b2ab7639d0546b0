// Finds an item's sequence, from indices that only the device can read and that may hold anything.
#pragma once

#include "cuda/attention/task.h"
#include "cuda/layout/hardware.h"

namespace onchip::cuda {

__device__ inline int own_lane() { return threadIdx.x % kWarpSize; }

// Its loads are waited for only where value() is used.
struct Index {
  int low = 0;
  int high = 0;

  // Negative unless it fits in 31 bits.
  __device__ int value() const { return high == 0 ? low : -1; }
};

// It bypasses L1, which a read made before the preceding kernel ended must not leave stale.
__device__ inline Index read_index(const int32_t* word, bool wide) {
  Index index{__ldcg(word)};
  if (wide) index.high = __ldcg(word + 1);
  return index;
}

__device__ inline Index page_of(const AttendTask& task, int batch, int key) {
  if (task.sequences != Sequences::kPaged) return {batch};
  return read_index(task.page_table.at(batch, task.by_slots.divide(key)), task.page_table.wide);
}

__device__ inline int slot_of(const AttendTask& task, int key) {
  return key - task.by_slots.divide(key) * task.slots;
}

struct DeviceSequence {
  int batch;
  int first_query;
  int first_key;
  bool is_valid;  // or it has no keys, and its result is NaN
  Band<int> band;
};

__device__ inline Index length_of(const AttendTask& task, int sequence) {
  return task.sequences == Sequences::kPaged
             ? read_index(task.lengths.at(sequence), task.lengths.wide)
             : Index{task.most_keys};
}

__device__ inline DeviceSequence sequence_of_length(const AttendTask& task, int index, int length) {
  const bool is_valid = 0 <= length && length <= task.most_keys;
  return {index, 0, 0, is_valid,
          Band(task.options, task.rule.band.num_queries(), is_valid ? length : 0)};
}

// An item's place: its slot counts from its sequence's first.
struct ItemPlace {
  DeviceSequence sequence;
  int key_head;
  int slot;
};

// Queries past the last offset are one more sequence, with no keys.
class PackedOffsets {
 public:
  __device__ explicit PackedOffsets(const AttendTask& task) : task_(task) {}

  __device__ ItemPlace place_of(const ItemOrder& order, ItemSlot item) const {
    int index = 0;
#pragma unroll 1
    for (int end = task_.num_sequences; end - index > 1;) {
      const int middle = (index + end) / 2;
      (order.first_slot(middle, first_query(middle)) <= item.slot ? index : end) = middle;
    }
    const DeviceSequence found = sequence(index);
    return {found, item.lane, item.slot - order.first_slot(index, found.first_query)};
  }

 private:
  __device__ static int read(const IndexMatrix& offsets, int index) {
    const int32_t* word = offsets.at(index);
    return Index{word[0], offsets.wide ? word[1] : 0}.value();
  }

  __device__ int num_queries() const { return task_.rule.band.num_queries(); }

  __device__ int first_query(int index) const {
    return index == 0 ? 0 : min(static_cast<unsigned>(read(task_.q_offsets, index)), num_queries());
  }

  __device__ DeviceSequence sequence(int index) const {
    const bool is_rest = index + 1 == task_.num_sequences;
    const int next = is_rest ? index : index + 1;
    const Interval queries{first_query(index), is_rest ? num_queries() : first_query(next)};
    const Interval keys{read(task_.k_offsets, index), read(task_.k_offsets, next)};
    const bool is_valid = read(task_.q_offsets, index) == queries.begin &&
                          (is_rest || read(task_.q_offsets, next) == queries.end) &&
                          0 <= keys.begin && keys.begin <= keys.end && keys.end <= task_.most_keys;
    return {0, queries.begin, is_valid ? keys.begin : 0, is_valid,
            Band(task_.options, max(queries.size(), 0), is_valid ? keys.size() : 0)};
  }

  const AttendTask& task_;
};

__device__ inline ItemPlace place_of(const AttendTask& task, const ItemOrder& order, int index) {
  const ItemSlot item = order.at(index);
  if (task.sequences == Sequences::kPacked) return PackedOffsets(task).place_of(order, item);
  const int sequence = task.by_key_heads.divide(item.lane);
  return {sequence_of_length(task, sequence, length_of(task, sequence).value()),
          item.lane - sequence * task.key_heads, item.slot};
}

// It does not exist if its query is past the sequence's last.
struct Row {
  int query;
  int head;
};

// A key head's units go by query, and then by head.
__device__ inline Row unit_of(const AttendTask& task, int key_head, int unit) {
  const int step = task.by_group_heads.divide(unit);
  return {step, (key_head - step) * task.group_heads + unit};
}

// What a mask keeps of a tile.
enum class Kept { kAll, kNone, kSome };

__device__ inline int64_t mask_row(const AttendTask& task, int batch, Row row) {
  return batch * task.mask_strides.batch + row.head * task.mask_strides.head +
         row.query * task.mask_strides.row;
}

}  // namespace onchip::cuda
