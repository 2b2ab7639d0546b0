#include "formats/codes.h"

#include <algorithm>

#include "core/math.h"
#include "core/parallel.h"

namespace onchip::formats {
namespace {

// ORs nibble `from` of each word of `source` into nibble `to` of `target`.
void move_nibbles(const uint32_t* __restrict source, int from, uint32_t* __restrict target, int to,
                  int64_t n) {
  for (int64_t row = 0; row < n; ++row) target[row] |= nibble(source[row], from) << (4 * to);
}

// In bands of a cache line's width, so that both sides use each line whole.
template <class T>
void transpose_as(const T* from, int64_t rows, int64_t cols, T* to) {
  constexpr int64_t kBand = 64 / sizeof(T);
  parallel_for(ceil_div(cols, kBand), kBand * rows, [&](int64_t begin, int64_t end) {
    for (int64_t first_col = begin * kBand; first_col < end * kBand; first_col += kBand) {
      for (int64_t first_row = 0; first_row < rows; first_row += kBand) {
        const int64_t last_row = std::min(first_row + kBand, rows);
        for (int64_t col = first_col; col < std::min(first_col + kBand, cols); ++col) {
          for (int64_t row = first_row; row < last_row; ++row) {
            to[col * rows + row] = from[row * cols + col];
          }
        }
      }
    }
  });
}

}  // namespace

void gather_codes(const uint32_t* from, std::span<const int32_t> positions, int64_t n,
                  uint32_t* to) {
  const int64_t k = std::ssize(positions);
  parallel_for(ceil_div(k, kNibblesPerWord), n, [&](int64_t begin, int64_t end) {
    for (int64_t p = begin * kNibblesPerWord; p < std::min(end * kNibblesPerWord, k); ++p) {
      move_nibbles(from + positions[p] / kNibblesPerWord * n, positions[p] % kNibblesPerWord,
                   to + p / kNibblesPerWord * n, static_cast<int>(p % kNibblesPerWord), n);
    }
  });
}

void transpose(const void* from, int64_t rows, int64_t cols, int element_bytes, void* to) {
  if (element_bytes == 2) {
    transpose_as(static_cast<const uint16_t*>(from), rows, cols, static_cast<uint16_t*>(to));
  } else {
    transpose_as(static_cast<const uint32_t*>(from), rows, cols, static_cast<uint32_t*>(to));
  }
}

}  // namespace onchip::formats
