#include "tenstorrent/mask.h"

#include <cmath>
#include <limits>

namespace onchip::tenstorrent {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

bool is_set(const std::vector<bool>& flags, int64_t index) {
  return !flags.empty() && flags[index];
}

// Less its largest visible value, a large mask costs the scores no digits. One so large that it
// swallows them even in fp64 stays as it is: a row of the lowest float is uniform.
double bias_of(const Matrix& mask, int64_t row, KeyRange visible) {
  double peak = kHidden;
  for (int64_t col = visible.begin; col < visible.end; ++col) {
    peak = std::max(peak, load_mask(mask, row, col));
  }
  return std::abs(peak) < 0x1p53 ? peak : 0;
}

}  // namespace

std::vector<bool> find_spoiled_tokens(const Tensor& tokens) {
  std::vector<bool> spoiled;
  for (int64_t head = 0; head < num_matrices(tokens); ++head) {
    const Matrix matrix = matrix_at(tokens, head);
    for (int64_t token = 0; token < matrix.rows; ++token) {
      if (!is_spoiled(matrix, token)) continue;
      spoiled.resize(num_matrices(tokens) * matrix.rows);
      spoiled[head * matrix.rows + token] = true;
    }
  }
  return spoiled;
}

std::vector<uint8_t> to_tiles(const Mask& mask, const Tiling& tiling, const ScoreOptions& options) {
  std::vector<uint8_t> tiles(tiling.num_tiles() * kWideTileBytes);
  auto* elements = reinterpret_cast<float*>(tiles.data());
  tiling.for_each_row([&](int64_t head, int64_t row) {
    const std::optional<Matrix> given = matrix_at(mask.given, head);
    const KeyRange visible = visible_keys(options, row, tiling.rows, tiling.cols);
    const double bias = given ? bias_of(*given, row, visible) : 0;
    const bool query_is_spoiled = is_set(mask.spoiled_queries, head * tiling.rows + row);
    const int64_t first_key = head / mask.heads_per_key_head * tiling.cols;
    for (int64_t col = visible.begin; col < visible.end; ++col) {
      double added = given ? load_mask(*given, row, col) - bias : 0;
      if (added != kHidden && (query_is_spoiled || is_set(mask.spoiled_keys, first_key + col))) {
        added = std::numeric_limits<double>::quiet_NaN();
      }
      elements[tiling.index_of(head, row, col)] = static_cast<float>(added);
    }
  });
  return tiles;
}

}  // namespace onchip::tenstorrent
