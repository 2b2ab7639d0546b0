#include "tenstorrent/channels.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace onchip::tenstorrent {
namespace {

constexpr int64_t kGroupSlots = 8;
constexpr int64_t kMaxOutliers = 16;  // four more tiles
// A product that adds less to a score costs the others no more than rounding to bfloat16 does.
constexpr double kHarmlessScore = 4;
// Among channels of one size, moving a few gains nothing.
constexpr double kTimesTheMedian = 4;
constexpr double kHidingMask = -1e30;

// Of each channel, over the matrices from `first` on and the tokens that `counts`.
template <class Counts>
std::vector<double> largest_values(const Tensor& tokens, int64_t first, int64_t count,
                                   Counts counts) {
  std::vector<double> largest(tokens.shape[3]);
  for (int64_t head = first; head < first + count; ++head) {
    const Matrix matrix = matrix_at(tokens, head);
    for (int64_t token = 0; token < matrix.rows; ++token) {
      if (!counts(token)) continue;
      for (int64_t channel = 0; channel < matrix.cols; ++channel) {
        const double size = std::abs(matrix.load(token, channel));
        if (std::isfinite(size)) largest[channel] = std::max(largest[channel], size);
      }
    }
  }
  return largest;
}

// The keys that any query of these heads sees. The others may hold anything.
std::vector<bool> seen_keys(const AttentionProblem& problem, int64_t first, int64_t count) {
  const int64_t num_queries = problem.q.shape[2];
  std::vector<bool> seen(problem.k.shape[2]);
  for (int64_t head = first; head < first + (problem.mask ? count : 1); ++head) {
    const std::optional<Matrix> mask = matrix_at(problem.mask, head);
    for (int64_t query = 0, done = 0; query < num_queries; ++query) {
      const KeyRange keys = visible_keys(problem.options, query, num_queries, std::ssize(seen));
      for (int64_t key = std::max(keys.begin, done); key < keys.end; ++key) {
        // Models also hide a key with the lowest finite number.
        seen[key] = seen[key] || !mask || load_mask(*mask, query, key) > kHidingMask;
      }
      if (!mask) done = keys.end;
    }
  }
  return seen;
}

Columns arrange_head(const AttentionProblem& problem, int64_t key_head) {
  const int64_t num_heads = problem.q.shape[1] / problem.k.shape[1];
  const std::vector<bool> seen = seen_keys(problem, key_head * num_heads, num_heads);
  std::vector<double> scores =
      largest_values(problem.q, key_head * num_heads, num_heads, [](int64_t) { return true; });
  const std::vector<double> keys =
      largest_values(problem.k, key_head, 1, [&](int64_t key) { return seen[key]; });
  const int64_t dim = std::ssize(keys);
  for (int64_t i = 0; i < dim; ++i) scores[i] *= keys[i] * std::abs(problem.options.scale);

  Columns slots(dim);
  std::iota(slots.begin(), slots.end(), 0);
  Columns by_size = slots;
  std::ranges::stable_sort(by_size, [&](int32_t a, int32_t b) { return scores[a] > scores[b]; });
  const double median = dim == 0 ? 0 : scores[by_size[dim / 2]];
  for (int64_t rank = 0; rank < std::min(dim, kMaxOutliers); ++rank) {
    const int32_t channel = by_size[rank];
    if (scores[channel] <= std::max(kHarmlessScore, kTimesTheMedian * median)) break;
    slots.resize(round_up(std::ssize(slots), kGroupSlots), kPadding);
    slots.push_back(channel);
  }
  return slots;
}

}  // namespace

std::vector<Columns> arrange_channels(const AttentionProblem& problem) {
  std::vector<Columns> heads;
  size_t num_slots = 0;
  for (int64_t key_head = 0; key_head < num_matrices(problem.k); ++key_head) {
    num_slots = std::max(num_slots, heads.emplace_back(arrange_head(problem, key_head)).size());
  }
  for (Columns& slots : heads) slots.resize(num_slots, kPadding);
  return heads;
}

std::vector<uint8_t> key_tiles(const Tensor& k, const Tiling& tiling,
                               const std::vector<Columns>& channels) {
  std::vector<uint8_t> tiles = to_tiles(k, tiling, channels);
  auto* elements = reinterpret_cast<uint16_t*>(tiles.data());
  tiling.for_each_row([&](int64_t head, int64_t key) {
    for (int64_t slot = k.shape[3]; slot < tiling.cols; ++slot) {
      if (channels[head][slot] == kPadding) continue;
      uint16_t& moved = elements[tiling.index_of(head, key, slot)];
      const float whole = bfloat16_to_float(moved);
      moved &= 0xfffe;
      store_real(elements, DType::kBFloat16, tiling.index_of(head, key, channels[head][slot]),
                 whole - bfloat16_to_float(moved));
    }
  });
  return tiles;
}

}  // namespace onchip::tenstorrent
