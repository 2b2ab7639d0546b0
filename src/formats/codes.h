// Rearranging packed codes and tables.
#pragma once

#include <cstdint>
#include <span>

namespace onchip::formats {

// Both arrays hold n words for every 8 positions, as PlainWeight's codes do. Position p of `to`,
// which is zeroed, takes position positions[p] of `from`.
void gather_codes(const uint32_t* from, std::span<const int32_t> positions, int64_t n,
                  uint32_t* to);

// `from` is [rows, cols], in elements of 2 or 4 bytes.
void transpose(const void* from, int64_t rows, int64_t cols, int element_bytes, void* to);

}  // namespace onchip::formats
