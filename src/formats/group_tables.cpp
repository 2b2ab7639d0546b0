#include "formats/group_tables.h"

#include <algorithm>

namespace onchip::formats {

Status read_group_tables(const char* op, const Tensor& scales, const Tensor& qzeros, int64_t n,
                         std::vector<uint32_t>& zero_words) {
  ONCHIP_TRY(check_host_array({op, "scales", scales}, kFloatDTypes, 2));
  ONCHIP_TRY(check_host_array({op, "qzeros", qzeros}, {DType::kInt32}, 2));
  const int64_t num_groups = scales.shape[0];
  const int64_t num_words = ceil_div(n, kNibblesPerWord);
  ONCHIP_TRY(check_num_groups({op, "scales", scales}, num_groups));
  ONCHIP_TRY(check_shape({op, "scales", scales}, {num_groups, n}, "[groups, N]"));
  ONCHIP_TRY(check_shape({op, "qzeros", qzeros}, {num_groups, num_words}, "[groups, N / 8]"));
  zero_words.assign(qzeros.as<uint32_t>(), qzeros.as<uint32_t>() + num_groups * num_words);
  return Status::ok();
}

bool all_zeros_are(uint32_t zero, std::span<const uint32_t> zero_words, int64_t n) {
  int64_t row = 0;
  for (const uint32_t word : zero_words) {
    if (((word ^ (zero * 0x11111111U)) & low_nibbles(n - row)) != 0) return false;
    row = row + kNibblesPerWord < n ? row + kNibblesPerWord : 0;
  }
  return true;
}

PlainWeight weight_with_zeros(int64_t n, const Grouping& grouping, DType scale_dtype,
                              std::span<const uint32_t> zero_words) {
  const bool symmetric = all_zeros_are(kSymmetricZero, zero_words, n);
  PlainWeight weight =
      grouped_weight(n, grouping, scale_dtype, symmetric ? Shift::kSymmetric : Shift::kZeroPoints);
  if (!symmetric) std::ranges::copy(zero_words, weight.zeros(0));
  return weight;
}

PlainWeight weight_from_tables(const Grouping& grouping, const Tensor& scales,
                               std::span<const uint32_t> zero_words) {
  const int64_t n = scales.shape[1];
  PlainWeight weight = weight_with_zeros(n, grouping, scales.dtype, zero_words);
  std::copy_n(scales.as<std::byte>(), scales.shape[0] * n * size_of(scales.dtype),
              weight.scales(0));
  return weight;
}

}  // namespace onchip::formats
