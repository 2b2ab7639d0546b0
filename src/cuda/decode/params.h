// What the host hands the kernels of attention for few queries.
#pragma once

#include "cuda/plan/decode_plan.h"
#include "cuda/probs/task.h"

namespace onchip::cuda {

template <class T>
struct HeadTensor {
  T* data = nullptr;
  HeadStrides strides;

  [[nodiscard]] constexpr T* row(int64_t outer, int64_t head, int64_t token) const {
    return data + outer * strides.batch + head * strides.head + token * strides.row;
  }
};

// Of int32 or int64.
struct IndexMatrix {
  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t col_stride = 0;
  bool wide = false;

  [[nodiscard]] constexpr int64_t at(int64_t row, int64_t col) const {
    const int64_t offset = row * row_stride + col * col_stride;
    return wide ? static_cast<const int64_t*>(data)[offset]
                : static_cast<const int32_t*>(data)[offset];
  }
};

// A dense cache is one page for each sequence, with no table and no lengths.
struct DecodeParams {
  DecodePlan plan;
  ScoreOptions options;
  ScoreRule rule;  // its band is for a full row of the table

  HeadTensor<const uint16_t> q;
  HeadTensor<const uint16_t> k;
  HeadTensor<const uint16_t> v;
  HeadTensor<uint16_t> out;
  HeadTensor<float> lse;
  HeadStrides mask_strides;
  IndexMatrix page_table;
  IndexMatrix lengths;
  float* scratch = nullptr;

  int64_t num_pages = 0;
  int batch = 0;
  int most_keys = 0;
  int slots = 0;
  int key_dim = 0;
  int value_dim = 0;
  int group_heads = 0;
  int num_rows = 0;        // that share a key head
  int head_items = 0;      // that those rows make
  int sequence_items = 0;  // in all key heads
  Divisor by_slots;
  Divisor by_group_heads;
  Divisor by_head_items;
};

struct DecodeKernels {
  const void* attend;
  const void* merge;
};

DecodeKernels decode_kernels(DType dtype, int value_dim);

}  // namespace onchip::cuda
