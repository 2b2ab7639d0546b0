// Sampling that sorts only the few tokens which may lie in the nucleus.
#pragma once

#include <cmath>
#include <numeric>

#include "core/parallel.h"
#include "core/tokens.h"
#include "cpu/kernels.h"

namespace onchip::cpu {

class Sampler {
 public:
  Sampler(const Sampling& sampling, int64_t vocabulary)
      : sampling_(sampling), logits_(vocabulary) {}

  int32_t choose(const Matrix& row, double fraction) {
    kernels()->load_rows(row, {logits_.data(), 0});
    peak_ = -INFINITY;
    int32_t best = kNoToken;
    for (int32_t token = 0; token < std::ssize(logits_); ++token) {
      if (logits_[token] <= peak_) continue;
      if (!std::isfinite(logits_[token])) return kNoToken;
      peak_ = logits_[best = token];
    }
    if (best == kNoToken || sampling_.temperature == 0) return best;

    keep_from(least_of_top_k());
    if (sampling_.top_p < 1) keep_from(least_of_nucleus());
    double left = fraction * total_;
    for (const auto& [token, weight] : kept_) {
      left -= weight;
      if (left <= 0) return token;
    }
    return best;
  }

 private:
  struct Kept {
    int32_t token;
    float weight;
  };

  // In the order of ids.
  void keep_from(float least) {
    kept_.clear();
    total_ = 0;
    for (int32_t token = 0; token < std::ssize(logits_); ++token) {
      if (logits_[token] < least) continue;
      const double exponent = (double{logits_[token]} - peak_) / sampling_.temperature;
      kept_.push_back({token, std::exp(static_cast<float>(exponent))});
      total_ += kept_.back().weight;
    }
  }

  [[nodiscard]] float least_of_top_k() const {
    if (sampling_.top_k == 0 || sampling_.top_k >= std::ssize(logits_)) return -INFINITY;
    std::vector<float> largest(sampling_.top_k);
    std::ranges::partial_sort_copy(logits_, largest, std::greater());
    return largest.back();
  }

  float least_of_nucleus() {
    // All lighter tokens together hold less than what the nucleus leaves out.
    const double light = (1 - sampling_.top_p) * total_ / static_cast<double>(kept_.size());
    std::erase_if(kept_, [&](const Kept& each) { return each.weight < light; });
    std::ranges::sort(kept_, std::greater(), [&](const Kept& each) { return logits_[each.token]; });
    double left = sampling_.top_p * total_;
    for (const auto& [token, weight] : kept_) {
      left -= weight;
      if (left <= 0) return logits_[token];
    }
    return logits_[kept_.back().token];
  }

  const Sampling& sampling_;
  std::vector<float> logits_;
  float peak_ = 0;
  std::vector<Kept> kept_;
  double total_ = 0;  // of the kept weights
};

inline void sample(const SampleProblem& p) {
  const Matrix logits = matrix_at(p.logits, 0);
  parallel_for(logits.rows, logits.cols, [&](int64_t begin, int64_t end) {
    Sampler sampler(p.sampling, logits.cols);
    for (int64_t row = begin; row < end; ++row) {
      int32_at(p.tokens, row) =
          sampler.choose(Window{row, 0, 1, logits.cols}.of(logits), p.fraction(row));
    }
  });
}

}  // namespace onchip::cpu
