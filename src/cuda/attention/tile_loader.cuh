// Brings a warp's tiles of keys and values into shared memory with cp.async, from pages of any
// size.
#pragma once

#include "cuda/attention/sequence.cuh"
#include "cuda/plan/decode_plan.h"
#include "cuda/ptx/async_copy.cuh"

namespace onchip::cuda {

// Each lane finds one row of a tile, and eight lanes copy it. What does not exist arrives as zeros.
template <int kDim>
class TileLoader {
 public:
  // Its tiles start at keys.begin and lie `step` apart.
  __device__ TileLoader(const AttendTask& task, const ItemPlace& place, Interval<int> keys,
                        int step)
      : task_(task), batch_(place.sequence.batch), keys_(keys), step_(step) {
    const HeadTensor<const uint16_t>& tensor = own_lane() < kWarpKeys ? task.k : task.v;
    first_ = tensor.row(0, place.key_head, place.sequence.first_key);
    page_stride_ = tensor.strides.batch;
    slot_stride_ = tensor.strides.row;
    look_up_page();
  }

  // The page of the tile after it is looked up meanwhile.
  __device__ void copy_next(uint32_t to) {
    if (keys_.begin < keys_.end) {
      const auto page = static_cast<unsigned>(page_.value());
      const int slot = slot_of(task_, own_key());
      const uint16_t* row =
          page < task_.num_pages ? first_ + page * page_stride_ + slot * slot_stride_ : nullptr;
      met_bad_page_ |= row == nullptr && own_key() < keys_.end;
      keys_.begin += step_;
      look_up_page();
      copy_rows(to, row, 0, task_.key_dim);
      copy_rows(to + tile_bytes(kDim), row, kWarpKeys, task_.value_dim);
    }
    ptx::commit_copies();
  }

  // For this lane.
  __device__ bool met_bad_page() const { return met_bad_page_; }

 private:
  static constexpr int kRowLanes = kChunkBytes / kVectorBytes;

  __device__ int own_key() const { return keys_.begin + own_lane() % kWarpKeys; }

  __device__ void look_up_page() {
    page_ = own_key() < keys_.end ? page_of(task_, batch_, own_key()) : Index{-1};
  }

  __device__ void copy_rows(uint32_t to, const uint16_t* own_row, int first_lane, int dim) const {
    const int input = own_lane() % kRowLanes * (kVectorBytes / 2);
#pragma unroll
    for (int first = 0; first < kWarpKeys; first += kWarpSize / kRowLanes) {
      const int key = first + own_lane() / kRowLanes;
      const auto* row = reinterpret_cast<const uint16_t*>(
          __shfl_sync(~0U, reinterpret_cast<uintptr_t>(own_row), first_lane + key));
      const int end = row == nullptr ? 0 : dim;
#pragma unroll
      for (int chunk = 0; chunk < kDim; chunk += kChunkInputs) {
        ptx::copy_async_if(true, to + tile_bytes(chunk) + swizzled(key, 2 * input),
                           row + input + chunk, input + chunk < end);
      }
    }
  }

  const AttendTask& task_;
  const int batch_;
  Interval<int> keys_;
  const int step_;
  const uint16_t* first_;
  int64_t page_stride_;
  int64_t slot_stride_;
  Index page_;
  bool met_bad_page_ = false;
};

}  // namespace onchip::cuda
