// Merges the stats of rows that several warps share, in one block or across a cluster.
//
// Every warp sends its stats to every block, and then merges all of them in the same order. These
// few bytes are all that crosses between SMs. An inbox is laid out as [part][the warp's rows].
#pragma once

#include "cuda/device/barrier.cuh"
#include "cuda/device/row_stats.cuh"
#include "cuda/plan/score_rule.h"

namespace onchip::cuda {

// A thread has kRows rows, and serves up to kBatch ranks or parts at once. With a kBatch of 1 it
// serves any number, one after the other.
template <bool kBiased, int kRows, int kBatch>
class StatsInbox {
 public:
  using Stats = RowStats<kBiased>;

  __device__ StatsInbox(uint32_t address, const RowLanes& lanes, int num_parts)
      : first_(address + lanes.row * kMessageBytes), lanes_(lanes), num_parts_(num_parts) {}

  // What a block's barrier must expect.
  __device__ int num_bytes() const { return num_parts_ * part_bytes(); }

  __device__ void post(const Stats (&stats)[kRows], int part) const {
    if (lanes_.member != 0) return;
    *ptx::shared_pointer<Message>(first_ + part * part_bytes()) = pack(stats);
  }

  __device__ void broadcast(const Stats (&stats)[kRows], int part, Barrier full,
                            int cluster_size) const {
    const Message message = pack(stats);
    for_each_share(cluster_size, [&](int rank, int) {
      auto* to = ptx::shared_pointer<uint32_t>(ptx::in_block(first_ + part * part_bytes(), rank));
      uint64_t* barrier = Barrier{ptx::in_block(full.address, rank)}.word();
      for (int i = 0; i < kNumStores; ++i) {
        isa::st_async(to + i * kStoreWords, message.words[i], barrier);
      }
    });
  }

  __device__ void merge_into(Stats (&stats)[kRows], float rate) const {
    Stats parts[kBatch * kRows];
    for_each_share(num_parts_, [&](int part, int slot) {
      const Message message = *ptx::shared_pointer<Message>(first_ + part * part_bytes());
      for (int r = 0; r < kRows; ++r) {
        const auto word = [&](int i) { return __uint_as_float(message.at(r * kRowWords + i)); };
        const Stats found{word(0), word(1), kBiased ? word(2) : 0};
        if constexpr (kBatch == 1) {
          parts[r].merge(found, rate);
        } else {
          parts[slot * kRows + r] = found;
        }
      }
    });
    Stats::merge_across(parts, stats, lanes_, rate);
  }

 private:
  static constexpr int kRowWords = stats_bytes(kBiased) / 4;
  static constexpr int kMessageBytes = kRows * stats_bytes(kBiased);
  static constexpr int kStoreWords = kMessageBytes < kVectorBytes ? 2 : 4;
  static constexpr int kNumStores = kMessageBytes / 4 / kStoreWords;

  struct alignas(4 * kStoreWords) Message {
    uint32_t words[kNumStores][kStoreWords];

    __device__ uint32_t at(int i) const { return words[i / kStoreWords][i % kStoreWords]; }
  };

  __device__ static Message pack(const Stats (&stats)[kRows]) {
    Message message;
    for (int i = 0; i < kRows * kRowWords; ++i) {
      const Stats& row = stats[i / kRowWords];
      const float fields[] = {row.peak, row.sum, row.bias, 0};
      message.words[i / kStoreWords][i % kStoreWords] = __float_as_uint(fields[i % kRowWords]);
    }
    return message;
  }

  // A row's lanes deal out the indices below `count`.
  template <class Work>
  __device__ void for_each_share(int count, Work work) const {
    if constexpr (kBatch == 1) {
#pragma unroll 1
      for (int index = lanes_.member; index < count; index += lanes_.size) work(index, 0);
    } else {
#pragma unroll
      for (int slot = 0; slot < kBatch; ++slot) {
        const int index = lanes_.member + slot * lanes_.size;
        if (index < count) work(index, slot);
      }
    }
  }

  __device__ int part_bytes() const { return lanes_.num_rows() * kMessageBytes; }

  const uint32_t first_;
  const RowLanes lanes_;
  const int num_parts_;
};

}  // namespace onchip::cuda
