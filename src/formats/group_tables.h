// The scales and zero points of formats that store them as [groups, N].
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/plain_weight.h"
#include "core/tensor.h"
#include "formats/grouping.h"

namespace onchip::formats {

// Checks `scales` and `qzeros` against N and each other, and copies out the words of `qzeros`.
Status read_group_tables(const char* op, const Tensor& scales, const Tensor& qzeros, int64_t n,
                         std::vector<uint32_t>& zero_words);

// Whether `zero_words`, with n nibbles to a group, holds nothing but `zero`.
bool all_zeros_are(uint32_t zero, std::span<const uint32_t> zero_words, int64_t n);

// A weight that lacks its scales and codes. `zero_words` is in the plain form's order, and is
// dropped if it is empty or shows the weight to be symmetric.
PlainWeight weight_with_zeros(int64_t n, const Grouping& grouping, DType scale_dtype,
                              std::span<const uint32_t> zero_words);

// The same, with its scales.
PlainWeight weight_from_tables(const Grouping& grouping, const Tensor& scales,
                               std::span<const uint32_t> zero_words);

}  // namespace onchip::formats
