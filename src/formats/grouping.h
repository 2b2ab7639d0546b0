// Which inputs share a scale.
#pragma once

#include <cstdint>
#include <vector>

#include "core/plain_weight.h"
#include "core/status.h"
#include "core/tensor.h"

namespace onchip::formats {

inline constexpr int64_t kInferGroupSize = 0;
inline constexpr int64_t kWholeRow = -1;

// As PlainWeight's group_starts() and order().
struct Grouping {
  std::vector<int32_t> starts;
  std::vector<int32_t> order;
};

Status check_weight_dims(const char* op, int64_t n, int64_t k);
Status check_num_groups(const Argument& scales, int64_t num_groups);

// An entry of an int32 or int64 array.
inline int64_t index_at(const Tensor& indices, int64_t i) {
  return indices.dtype == DType::kInt32 ? indices.as<int32_t>()[i] : indices.as<int64_t>()[i];
}

// Turns kWholeRow into a length, and refuses sizes that are not positive.
Status resolve_group_size(const char* op, int64_t k, int64_t& group_size);

// Groups of `group_size` consecutive inputs; the last may be short.
Grouping consecutive_groups(int64_t k, int64_t group_size);

// The same for a checkpoint with `num_groups` scales per output. kInferGroupSize is refused where
// several sizes would fit.
Status groups_from_size(const char* op, int64_t k, int64_t num_groups, int64_t group_size,
                        Grouping& grouping);

// Input i belongs to group g_idx[i]. A given `group_size` only bounds the groups.
Status groups_from_index(const Argument& g_idx, int64_t num_groups, int64_t group_size,
                         Grouping& grouping);

int64_t longest_group(const PlainWeight& weight);

// A weight that holds `grouping`, with all else zero.
PlainWeight grouped_weight(int64_t n, const Grouping& grouping, DType scale_dtype, Shift shift);

}  // namespace onchip::formats
