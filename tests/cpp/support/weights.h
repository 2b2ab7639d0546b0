// Seeded weights and activations for tests and benchmarks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <ostream>
#include <random>
#include <vector>

#include "core/tensor.h"
#include "formats/grouping.h"

namespace onchip::testing {

struct WeightCase {
  int64_t k = 0;
  int64_t n = 0;
  int64_t group_size = 128;  // 0 for groups of random lengths
  Shift shift = Shift::kSymmetric;
  bool permuted = false;
  DType scale_dtype = DType::kFloat16;
};

inline std::ostream& operator<<(std::ostream& out, const WeightCase& c) {
  return out << "k " << c.k << ", n " << c.n << ", groups of " << c.group_size << ", shift "
             << static_cast<int>(c.shift) << (c.permuted ? ", permuted, " : ", ") << c.scale_dtype;
}

inline formats::Grouping random_grouping(const WeightCase& c, std::mt19937& random) {
  formats::Grouping grouping = formats::consecutive_groups(c.k, std::max<int64_t>(c.group_size, 1));
  if (c.group_size == 0) {
    grouping.starts = {0};
    while (grouping.starts.back() < c.k) {
      const auto length = static_cast<int32_t>(random() % 150);
      grouping.starts.push_back(
          std::min(grouping.starts.back() + length, static_cast<int32_t>(c.k)));
    }
  }
  if (c.permuted) {
    grouping.order.resize(c.k);
    std::iota(grouping.order.begin(), grouping.order.end(), 0);
    std::ranges::shuffle(grouping.order, random);
  }
  return grouping;
}

// Half of the scales are negative.
inline PlainWeight random_weight(const WeightCase& c, uint32_t seed = 1) {
  std::mt19937 random(seed);
  const auto word = [&] { return static_cast<uint32_t>(random()); };
  PlainWeight w = formats::grouped_weight(c.n, random_grouping(c, random), c.scale_dtype, c.shift);
  std::generate_n(w.codes(0), ceil_div(c.k, kNibblesPerWord) * c.n, word);
  std::uniform_real_distribution<double> magnitude(0.005, 0.02);
  const int64_t num_scales = w.spec().num_groups * c.n;
  for (int64_t i = 0; i < num_scales; ++i) {
    const double sign = word() % 2 == 0 ? 1 : -1;
    store_real(w.scales(0), c.scale_dtype, i, sign * magnitude(random));
    if (c.shift == Shift::kRealOffsets) w.offsets(0)[i] = static_cast<float>(magnitude(random));
  }
  if (c.shift == Shift::kZeroPoints) {
    std::generate_n(w.zeros(0), w.spec().num_groups * ceil_div(c.n, kNibblesPerWord), word);
  }
  return w;
}

// A contiguous matrix on the host.
struct HostMatrix {
  DType dtype;
  int64_t rows;
  int64_t cols;
  std::vector<std::byte> bytes = std::vector<std::byte>(rows * cols * size_of(dtype));

  [[nodiscard]] Matrix view() { return {bytes.data(), dtype, rows, cols, cols, 1}; }
  [[nodiscard]] double operator[](int64_t index) const {
    return load_real(bytes.data(), dtype, index);
  }
};

inline HostMatrix random_matrix(DType dtype, int64_t rows, int64_t cols, uint32_t seed = 2) {
  std::mt19937 random(seed);
  std::normal_distribution<double> normal;
  HostMatrix matrix{dtype, rows, cols};
  for (int64_t i = 0; i < rows * cols; ++i)
    store_real(matrix.bytes.data(), dtype, i, normal(random));
  return matrix;
}

}  // namespace onchip::testing
