// Integer helpers.
#pragma once

#include <cstdint>
#include <type_traits>

namespace onchip {

template <class Int>
constexpr Int ceil_div(Int value, std::type_identity_t<Int> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class Int>
constexpr Int round_up(Int value, std::type_identity_t<Int> multiple) {
  return ceil_div(value, multiple) * multiple;
}

inline constexpr int kNibblesPerWord = 8;

constexpr uint32_t nibble(uint32_t word, int64_t index) {
  return (word >> static_cast<int>(4 * index)) & 15U;
}

// The bits of the lowest `count` nibbles; `count` may lie outside 0 to 8.
constexpr uint32_t low_nibbles(int64_t count) {
  if (count <= 0) return 0;
  return count >= kNibblesPerWord ? ~0U : (1U << (4 * count)) - 1;
}

}  // namespace onchip
