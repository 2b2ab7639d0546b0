// What every kernel for whole attention knows of its problem.
#pragma once

#include "core/attention.h"
#include "cuda/layout/operands.h"
#include "cuda/plan/attention_items.h"
#include "cuda/probs/task.h"

namespace onchip::cuda {

template <class T>
struct HeadTensor {
  T* data = nullptr;
  HeadStrides strides;

  [[nodiscard]] constexpr T* row(int outer, int head, int token) const {
    return data + outer * strides.batch + head * strides.head + token * strides.row;
  }
};

// Of int32 or int64, with strides in 32-bit words.
struct IndexMatrix {
  const int32_t* words = nullptr;
  int64_t row_stride = 0;
  int64_t col_stride = 0;
  bool wide = false;

  [[nodiscard]] constexpr const int32_t* at(int row, int col = 0) const {
    return words + row * row_stride + col * col_stride;
  }
};

// Dense and packed caches have one page for each entry of the batch, and no table.
struct AttendTask {
  ScoreOptions options;
  ScoreRule rule;  // its band is for all of q's queries and a full row of the table
  Sequences sequences = Sequences::kDense;
  bool general = false;
  bool only_hides = false;  // a boolean mask is all that makes it general

  HeadTensor<const uint16_t> q;
  HeadTensor<const uint16_t> k;
  HeadTensor<const uint16_t> v;
  HeadTensor<uint16_t> out;
  HeadTensor<float> lse;
  HeadStrides mask_strides;
  IndexMatrix page_table;
  IndexMatrix lengths;
  IndexMatrix q_offsets;
  IndexMatrix k_offsets;

  int num_sequences = 0;
  int num_pages = 0;
  int slots = 0;
  int most_keys = 0;
  int key_dim = 0;
  int value_dim = 0;
  int key_heads = 0;
  int group_heads = 0;
  Divisor by_slots;
  Divisor by_key_heads;
  Divisor by_group_heads;
};

struct DeviceAttendFusions {
  HeadTensor<const uint16_t> k;
  HeadTensor<const uint16_t> v;
  DeviceNorm q_norm;
  DeviceNorm k_norm;
  DeviceNorm no_norm;  // for values
  DeviceMatrix<const float> inv_freq;
  int num_turned = 0;  // pairs of elements
  float rope_factor = 1;
};

DeviceAttendFusions on_device(const AttendFusions& fusions);

AttentionShape shape_of(const AttendProblem& problem);

AttendTask task_of(const AttendProblem& problem);

}  // namespace onchip::cuda
