#include "formats/grouping.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace onchip::formats {
namespace {

// Quantizers offer multiples of this, nearly always powers of two.
constexpr int64_t kUsualGroupMultiple = 16;

Status infer_group_size(const char* op, int64_t k, int64_t num_groups, int64_t& group_size) {
  if (num_groups <= 1) {
    group_size = kWholeRow;
    return Status::ok();
  }
  const int64_t smallest = ceil_div(k, num_groups);
  const int64_t largest = (k - 1) / (num_groups - 1);
  const bool divides = k > 0 && k % num_groups == 0;
  if (divides && std::has_single_bit(static_cast<uint64_t>(smallest))) {
    group_size = smallest;
    return Status::ok();
  }
  int num_candidates = 0;
  for (int64_t size = std::max<int64_t>(smallest, 1); size <= largest; ++size) {
    if (size % kUsualGroupMultiple == 0 || size * num_groups == k) {
      group_size = size;
      ++num_candidates;
    }
  }
  if (num_candidates == 1) return Status::ok();
  return invalid_value(op, ": K = ", k, " with ", num_groups,
                       " groups of scales does not tell the ",
                       "group size; pass group_size from the checkpoint's config");
}

}  // namespace

Status check_weight_dims(const char* op, int64_t n, int64_t k) {
  if (std::min(n, k) >= 0 && std::max(n, k) <= kMaxWeightDim) return Status::ok();
  return invalid_value(op, ": the weight has N = ", n, " and K = ", k,
                       "; each must be at least 0 and at most ", kMaxWeightDim);
}

Status check_num_groups(const Argument& scales, int64_t num_groups) {
  if (num_groups <= kMaxWeightDim) return Status::ok();
  return invalid_value(scales, " has ", num_groups, " groups; the limit is ", kMaxWeightDim);
}

Status resolve_group_size(const char* op, int64_t k, int64_t& group_size) {
  if (group_size <= 0 && group_size != kWholeRow) {
    return invalid_value(op, ": group_size is ", group_size,
                         "; pass a positive size, or -1 for one group per row");
  }
  if (group_size == kWholeRow || group_size > k) group_size = std::max<int64_t>(k, 1);
  return Status::ok();
}

Grouping consecutive_groups(int64_t k, int64_t group_size) {
  Grouping grouping;
  for (int64_t start = 0; start < k; start += group_size) {
    grouping.starts.push_back(static_cast<int32_t>(start));
  }
  grouping.starts.push_back(static_cast<int32_t>(k));
  return grouping;
}

Status groups_from_size(const char* op, int64_t k, int64_t num_groups, int64_t group_size,
                        Grouping& grouping) {
  if (group_size == kInferGroupSize) ONCHIP_TRY(infer_group_size(op, k, num_groups, group_size));
  ONCHIP_TRY(resolve_group_size(op, k, group_size));
  if (ceil_div(k, group_size) != num_groups) {
    return invalid_value(op, ": there are scales for ", num_groups, " groups, but K = ", k,
                         " with group_size ", group_size, " needs ", ceil_div(k, group_size));
  }
  grouping = consecutive_groups(k, group_size);
  return Status::ok();
}

Status groups_from_index(const Argument& g_idx, int64_t num_groups, int64_t group_size,
                         Grouping& grouping) {
  const Tensor& index = g_idx.tensor;
  const int64_t k = index.shape[0];
  if (group_size == kInferGroupSize) group_size = kWholeRow;
  ONCHIP_TRY(resolve_group_size(g_idx.op, k, group_size));

  // A stable counting sort.
  std::vector<int32_t> starts(num_groups + 1);
  for (int64_t input = 0; input < k; ++input) {
    const int64_t group = index_at(index, input);
    if (group < 0 || group >= num_groups) {
      return invalid_value(g_idx, "[", input, "] is ", group, ", but there are scales for ",
                           num_groups, " groups; it must be from 0 to ", num_groups - 1);
    }
    if (++starts[group + 1] > group_size) {
      return invalid_value(g_idx, " puts more than group_size = ", group_size, " inputs in group ",
                           group, "; pass the checkpoint's own group_size");
    }
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  grouping = {.starts = starts, .order = std::vector<int32_t>(k)};
  for (int32_t input = 0; input < k; ++input)
    grouping.order[starts[index_at(index, input)]++] = input;
  if (std::ranges::is_sorted(grouping.order)) grouping.order.clear();
  return Status::ok();
}

int64_t longest_group(const PlainWeight& weight) {
  const std::span<const int32_t> starts = weight.group_starts();
  int32_t longest = 0;
  for (size_t i = 1; i < starts.size(); ++i) longest = std::max(longest, starts[i] - starts[i - 1]);
  return longest;
}

PlainWeight grouped_weight(int64_t n, const Grouping& grouping, DType scale_dtype, Shift shift) {
  PlainWeight weight({.n = n,
                      .k = grouping.starts.back(),
                      .num_groups = std::ssize(grouping.starts) - 1,
                      .scale_dtype = scale_dtype,
                      .shift = shift,
                      .permuted = !grouping.order.empty()});
  std::ranges::copy(grouping.starts, weight.group_starts().begin());
  std::ranges::copy(grouping.order, weight.order().begin());
  return weight;
}

}  // namespace onchip::formats
