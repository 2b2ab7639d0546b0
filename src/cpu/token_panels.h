// Queries or keys as the dot kernels read them: panels of a few tokens, each [dim][token] and
// padded with zeros.
#pragma once

#include <cmath>

#include "cpu/float_rows.h"

namespace onchip::cpu {

// Pairs drop subnormal products, which only a vast scale could bring to light.
inline bool can_use_pairs(DType dtype, const ScoreOptions& options) {
  return dtype == DType::kBFloat16 && kernels()->dot_pairs != nullptr &&
         std::abs(options.scale) < 0x1p64;
}

class TokenPanels {
 public:
  // With `pairs`, bfloat16 tokens are also kept as [dim / 2][token][2].
  TokenPanels(int64_t max_tokens, int64_t dim, int64_t width, bool pairs)
      : dim_(dim),
        width_(width),
        wants_pairs_(pairs),
        floats_(ceil_div(max_tokens, width), round_up(dim, 2) * width),
        pairs_(pairs ? ceil_div(max_tokens, width) : 0, num_lines(true) * width) {}

  // They may have a smaller dim than the constructor's.
  void load(const Matrix& tokens) {
    dim_ = tokens.cols;
    are_paired_ = wants_pairs_;
    for (int64_t panel = 0, first = 0; first < tokens.rows; ++panel, first += width_) {
      const int64_t count = std::min(width_, tokens.rows - first);
      float* lines = floats_[panel].data();
      std::fill(lines + (count < width_ ? 0 : dim_ * width_), lines + round_up(dim_, 2) * width_,
                0.0F);
      kernels_.load_rows(Window{first, 0, count, dim_}.of(tokens).transposed(), {lines, width_});
      are_paired_ =
          are_paired_ && kernels_.pair_up(lines, num_lines(true), width_, pairs_[panel].data());
    }
  }

  [[nodiscard]] bool are_paired() const { return are_paired_; }
  [[nodiscard]] int64_t num_lines(bool paired) const { return paired ? ceil_div(dim_, 2) : dim_; }
  [[nodiscard]] const float* panel(int64_t index, bool paired) const {
    return (paired ? pairs_ : floats_)[index].data();
  }

 private:
  const Kernels& kernels_ = *kernels();
  int64_t dim_;
  int64_t width_;
  bool wants_pairs_;
  FloatRows floats_;
  FloatRows pairs_;
  bool are_paired_ = false;
};

// Writes whole tiles of queries and whole panels of keys.
inline void multiply_panels(const TokenPanels& queries, int64_t num_queries,
                            const TokenPanels& keys, KeyRange range, Lines scores) {
  const bool paired = queries.are_paired() && keys.are_paired();
  const auto dot = paired ? kernels()->dot_pairs : kernels()->dot;
  for (int64_t panel = range.begin / kPanelKeys; panel * kPanelKeys < range.end; ++panel) {
    for (int64_t tile = 0; tile * kTileQueries < num_queries; ++tile) {
      dot(queries.panel(tile, paired), keys.panel(panel, paired), keys.num_lines(paired),
          scores.from(tile * kTileQueries).shifted(panel * kPanelKeys));
    }
  }
}

}  // namespace onchip::cpu
