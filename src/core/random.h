// Random numbers with no state, so that every back end and every replay of a graph can agree.
#pragma once

#include <array>
#include <cstdint>

namespace onchip {

// Strictly between 0 and 1: the first word of Philox4x32-10 (Salmon et al., SC 2011).
constexpr double random_fraction(uint64_t seed, uint64_t counter, uint64_t row) {
  const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
  const auto high = [](uint64_t value) { return static_cast<uint32_t>(value >> 32); };
  std::array<uint32_t, 4> words{low(counter), high(counter), low(row), high(row)};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * words[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * words[2];
    words = {high(second) ^ words[1] ^ (low(seed) + round * 0x9E3779B9U), low(second),
             high(first) ^ words[3] ^ (high(seed) + round * 0xBB67AE85U), low(first)};
  }
  return (words[0] + 0.5) * 0x1p-32;
}

}  // namespace onchip
