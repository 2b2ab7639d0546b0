// A warp norms and rotates one head of a new token.
#pragma once

#include <numbers>

#include "cuda/attention/sequence.cuh"
#include "cuda/device/real.cuh"
#include "cuda/ptx/cache.cuh"
#include "cuda/ptx/control.cuh"

namespace onchip::cuda {

struct HeadSource {
  const uint16_t* data;
  int64_t stride;
  int dim;
  int num_turned;  // pairs
  const DeviceNorm* norm;
};

// Negative for padding.
__device__ inline int position_of(const DeviceSequence& sequence, int query) {
  return sequence.band.num_keys() - sequence.band.num_queries() + query;
}

__device__ inline HeadSource query_head(const AttendTask& task, const DeviceAttendFusions& fusions,
                                        int batch, Row row) {
  return {task.q.row(batch, row.head, row.query), task.q.strides.col, task.key_dim,
          fusions.num_turned, &fusions.q_norm};
}

__device__ inline HeadSource new_head(const AttendTask& task, const DeviceAttendFusions& fusions,
                                      bool is_value, int batch, int key_head, int query) {
  const HeadTensor<const uint16_t>& tokens = is_value ? fusions.v : fusions.k;
  return {tokens.row(batch, key_head, query), tokens.strides.col,
          is_value ? task.value_dim : task.key_dim, is_value ? 0 : fusions.num_turned,
          is_value ? &fusions.no_norm : &fusions.k_norm};
}

// Null if the page does not exist.
__device__ inline uint16_t* cache_row(const AttendTask& task, bool is_value, Index page,
                                      int key_head, int position) {
  if (static_cast<unsigned>(page.value()) >= task.num_pages) return nullptr;
  return const_cast<uint16_t*>(
      (is_value ? task.v : task.k).row(page.value(), key_head, slot_of(task, position)));
}

// A lane has pairs of elements: those that turn together, and after them adjacent ones.
template <class Element, int kDim>
class Head {
 public:
  // Needs nothing from the preceding kernel.
  __device__ void aim(const HeadSource& source) { source_ = source; }

  __device__ void prefetch_constants(const DeviceAttendFusions& fusions) const {
    const DeviceMatrix<const char>& weights = source_.norm->weights;
    if (4 * own_lane() < source_.num_turned)
      ptx::prefetch_l2(address_in(fusions.inv_freq, 0, 4 * own_lane()));
    if (weights.data != nullptr && 8 * own_lane() < source_.dim)
      ptx::prefetch_l2(address_in(weights, 0, 8 * own_lane()));
  }

  // Its loads are waited for only in store().
  __device__ void load(const DeviceAttendFusions& fusions) {
    const DeviceMatrix<const char>& weights = source_.norm->weights;
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
      frequencies_[j] = turns(j) ? *address_in(fusions.inv_freq, 0, pair(j)) : 0;
      for (int side = 0; side < 2; ++side)
        values_[j][side] = exists(j) ? source_.data[index(j, side) * source_.stride] : 0;
    }
    if (weights.data != nullptr && 8 * own_lane() < source_.dim)
      ptx::prefetch_l1(address_in(weights, 0, 8 * own_lane()));
  }

  // Writes `width` elements, with zeros past the head's end.
  __device__ void store(const DeviceAttendFusions& fusions, int position, uint16_t* to,
                        int width) const {
    float values[kPairs][2];
    for (int j = 0; j < kPairs; ++j) {
      for (int side = 0; side < 2; ++side)
        values[j][side] = reinterpret_cast<const Element&>(values_[j][side]);
    }
    if (source_.norm->weights.data != nullptr) norm(values);
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
      if (turns(j)) rotate(values[j], position, frequencies_[j], fusions.rope_factor);
      for (int side = 0; side < 2; ++side) {
        if (2 * pair(j) < width) reinterpret_cast<Element*>(to)[index(j, side)] = values[j][side];
      }
    }
  }

 private:
  static constexpr int kPairs = kDim / (2 * kWarpSize);

  __device__ static int pair(int j) { return own_lane() + j * kWarpSize; }
  __device__ bool exists(int j) const { return 2 * pair(j) < source_.dim; }
  __device__ bool turns(int j) const { return pair(j) < source_.num_turned; }

  __device__ int index(int j, int side) const {
    return turns(j) ? pair(j) + side * source_.num_turned : 2 * pair(j) + side;
  }

  __device__ void norm(float (&values)[kPairs][2]) const {
    double squares = 0;
    for (const auto& both : values) {
      for (const double value : both) squares += value * value;
    }
    const auto factor = static_cast<float>(rms_factor(sum_over_warp(squares), *source_.norm));
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
      for (int side = 0; side < 2 && exists(j); ++side)
        values[j][side] =
            values[j][side] * factor * load_real(source_.norm->weights, 0, index(j, side));
    }
  }

  // Whole turns go first, in fp64: far into a sequence a float has no digits left for the angle.
  __device__ static void rotate(float (&both)[2], int position, float frequency, float factor) {
    const double turns = position * (std::numbers::inv_pi / 2) * frequency;
    const float angle = static_cast<float>(turns - rint(turns)) * (2 * std::numbers::pi_v<float>);
    const float sine = factor * __sinf(angle);
    const float cosine = factor * __cosf(angle);
    const float first = both[0];
    both[0] = fmaf(first, cosine, -both[1] * sine);
    both[1] = fmaf(both[1], cosine, first * sine);
  }

  HeadSource source_;
  uint16_t values_[kPairs][2];
  float frequencies_[kPairs];
};

}  // namespace onchip::cuda
