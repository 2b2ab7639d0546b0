// Host tensors to and from the chip's tiles.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "core/math.h"
#include "core/tensor.h"
#include "tenstorrent/kernels/job.h"

namespace onchip::tenstorrent {

inline constexpr int64_t kFaceSide = kTileSide / 2;

// A tile is four faces of 16 x 16, each row by row.
constexpr int64_t index_in_tile(int64_t down, int64_t across) {
  const int64_t face = down / kFaceSide * 2 + across / kFaceSide;
  return (face * kFaceSide + down % kFaceSide) * kFaceSide + across % kFaceSide;
}

// A list of matrices, stacked and cut into tiles: those of the first 32 rows, then of the next.
// Padding is zero.
struct Tiling {
  int64_t num_matrices;
  int64_t rows;
  int64_t cols;
  int64_t pitch;    // the rows from one matrix to the next
  bool transposed;  // a row runs down its tiles

  [[nodiscard]] int64_t tiles_across() const {
    return std::max<int64_t>(ceil_div(cols, kTileSide), 1);
  }
  [[nodiscard]] int64_t num_tiles() const {
    return ceil_div(num_matrices * pitch, kTileSide) * tiles_across();
  }

  // In elements.
  [[nodiscard]] int64_t index_of(int64_t matrix, int64_t row, int64_t col) const {
    row += matrix * pitch;
    const int64_t tile = row / kTileSide * tiles_across() + col / kTileSide;
    if (transposed) std::swap(row, col);
    return tile * kTileSide * kTileSide + index_in_tile(row % kTileSide, col % kTileSide);
  }

  void for_each_row(const std::function<void(int64_t matrix, int64_t row)>& visit) const;
};

// Each matrix starts a new tile.
Tiling tiling_of(const Tensor& tensor, bool transposed);

constexpr uint16_t kPlusInfinity = 0x7f80;
constexpr uint16_t kMinusInfinity = 0xff80;

constexpr bool is_finite(uint16_t bfloat16) { return (bfloat16 & kPlusInfinity) != kPlusInfinity; }

inline uint16_t& bits_at(const Matrix& matrix, int64_t row, int64_t col) {
  return static_cast<uint16_t*>(matrix.data)[row * matrix.row_stride + col * matrix.col_stride];
}

// Whether the row holds a NaN or an infinity, which the matrix unit takes for large numbers.
bool is_spoiled(const Matrix& matrix, int64_t row);

// For each column of a tiling, the matrix's column that goes there.
using Columns = std::vector<int32_t>;
inline constexpr int32_t kPadding = -1;

// Consecutive matrices share `orders` evenly; with none, columns stay in place. The chip's unpacker
// turns a NaN into the infinity of its sign, so the caller picks one.
std::vector<uint8_t> to_tiles(const Tensor& tensor, const Tiling& tiling,
                              const std::vector<Columns>& orders, uint16_t for_nan = kPlusInfinity);

// The kernels mark a row that met a NaN by infinities.
void probabilities_from_tiles(const std::vector<uint8_t>& tiles, const Tiling& tiling,
                              const Tensor& tensor);

}  // namespace onchip::tenstorrent
