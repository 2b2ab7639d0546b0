#include "tenstorrent/tiles.h"

#include "core/parallel.h"

namespace onchip::tenstorrent {

void Tiling::for_each_row(const std::function<void(int64_t matrix, int64_t row)>& visit) const {
  parallel_for(num_matrices * rows, cols, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) visit(index / rows, index % rows);
  });
}

Tiling tiling_of(const Tensor& tensor, bool transposed) {
  const int64_t rows = tensor.shape[tensor.shape.rank - 2];
  return {.num_matrices = num_matrices(tensor),
          .rows = rows,
          .cols = tensor.shape[tensor.shape.rank - 1],
          .pitch = round_up(rows, kTileSide),
          .transposed = transposed};
}

bool is_spoiled(const Matrix& matrix, int64_t row) {
  for (int64_t col = 0; col < matrix.cols; ++col) {
    if (!is_finite(bits_at(matrix, row, col))) return true;
  }
  return false;
}

std::vector<uint8_t> to_tiles(const Tensor& tensor, const Tiling& tiling,
                              const std::vector<Columns>& orders, uint16_t for_nan) {
  std::vector<uint8_t> tiles(tiling.num_tiles() * kTileBytes);
  auto* elements = reinterpret_cast<uint16_t*>(tiles.data());
  tiling.for_each_row([&](int64_t index, int64_t row) {
    const Matrix matrix = matrix_at(tensor, index);
    const int64_t order = index * std::ssize(orders) / tiling.num_matrices;
    for (int64_t col = 0; col < tiling.cols; ++col) {
      const int64_t source = orders.empty() ? col : orders[order][col];
      if (source == kPadding) continue;
      const uint16_t bits = bits_at(matrix, row, source);
      const bool is_nan = (bits & 0x7fff) > kPlusInfinity;
      elements[tiling.index_of(index, row, col)] = is_nan ? for_nan : bits;
    }
  });
  return tiles;
}

void probabilities_from_tiles(const std::vector<uint8_t>& tiles, const Tiling& tiling,
                              const Tensor& tensor) {
  constexpr uint16_t kNan = 0x7fc0;
  const auto* elements = reinterpret_cast<const uint16_t*>(tiles.data());
  tiling.for_each_row([&](int64_t index, int64_t row) {
    const Matrix matrix = matrix_at(tensor, index);
    for (int64_t col = 0; col < tiling.cols; ++col) {
      const uint16_t bits = elements[tiling.index_of(index, row, col)];
      bits_at(matrix, row, col) = is_finite(bits) ? bits : kNan;
    }
  });
}

}  // namespace onchip::tenstorrent
