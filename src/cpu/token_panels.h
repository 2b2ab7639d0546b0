// Queries or keys as the dot kernels read them: panels of a few tokens, each [dim][token] and
// padded with zeros.
#pragma once

#include "cpu/float_rows.h"

namespace onchip::cpu {

class TokenPanels {
 public:
  // With `pairs`, bfloat16 tokens are also kept as [dim / 2][token][2].
  TokenPanels(int64_t max_tokens, int64_t dim, int64_t width, bool pairs)
      : dim_(dim),
        width_(width),
        wants_pairs_(pairs),
        floats_(ceil_div(max_tokens, width), round_up(dim, 2) * width),
        pairs_(pairs ? ceil_div(max_tokens, width) : 0, num_lines(true) * width) {}

  void load(const Matrix& tokens) {
    are_paired_ = wants_pairs_;
    for (int64_t panel = 0, first = 0; first < tokens.rows; ++panel, first += width_) {
      const int64_t count = std::min(width_, tokens.rows - first);
      float* lines = floats_[panel].data();
      std::ranges::fill(floats_[panel].subspan(count < width_ ? 0 : dim_ * width_), 0.0F);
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

}  // namespace onchip::cpu
