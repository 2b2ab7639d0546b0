// GPUs and shapes for the planners, which need none.
#pragma once

#include <cmath>
#include <random>

#include "cuda/plan/planner.h"
#include "cuda/plan/softmax_plan.h"

namespace onchip::cuda {

inline constexpr DeviceInfo kH100{
    .num_sms = 132,
    .block_shared_bytes = 227 << 10,
    .sm_shared_bytes = 228 << 10,
    .reserved_shared_bytes = 1 << 10,
    .l2_bytes = 50 << 20,
    .bytes_per_us = 3.35e6,
    .max_clusters = {0, 132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7}};

// The smallest slice of a partitioned H100.
inline constexpr DeviceInfo kSlice{.num_sms = 16,
                                   .block_shared_bytes = 227 << 10,
                                   .sm_shared_bytes = 228 << 10,
                                   .reserved_shared_bytes = 1 << 10,
                                   .bytes_per_us = 4e5,
                                   .max_clusters = {0, 16, 8, 5, 4, 3, 2, 2, 2}};

// From 1 to `most`, with every order of magnitude as likely.
inline int any_size(std::mt19937& random, double most) {
  return static_cast<int>(std::pow(most, std::uniform_real_distribution<>()(random)));
}

inline DeviceInfo any_portable_device(std::mt19937& random) {
  const int block_kib = std::array{99, 163, 227}[random() % 3];
  const int num_sms = any_size(random, 200);
  return {.portable = true,
          .num_sms = num_sms,
          .block_shared_bytes = block_kib << 10,
          .sm_shared_bytes = (block_kib + 1) << 10,
          .reserved_shared_bytes = 1 << 10,
          .bytes_per_us = 1.5e4 * num_sms,
          .max_clusters = {0, num_sms}};
}

inline SoftmaxShape any_softmax_shape(std::mt19937& random) {
  return {.rows = any_size(random, 1e7),
          .cols = any_size(random, 1e9),
          .element_bytes = random() % 2 == 0 ? 2 : 4,
          .order = static_cast<RowOrder>(random() % 4),
          .masked = random() % 2 == 0};
}

// With the largest records that a run length can have.
inline LinearShape linear_shape(int64_t m, int64_t k, int64_t n, int run_length = 128,
                                bool streamable = true) {
  const WeightSpec spec{
      .n = n, .k = k, .scale_dtype = DType::kFloat32, .shift = Shift::kZeroPoints};
  const PackedLayout layout = layout_of(spec, {run_length, static_cast<int32_t>(k), false});
  return {planned_tokens(m),   k,         layout.num_tiles, layout.num_units, run_length,
          layout.record_bytes, streamable};
}

}  // namespace onchip::cuda
