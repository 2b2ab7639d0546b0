#include "reference/reference.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/parallel.h"

namespace onchip::reference {
namespace {

// Rows of x held in fp64 at a time.
constexpr int64_t kTokensPerPass = 64;

void dequantize_row(const PlainWeight& w, int64_t row, std::vector<double>& values) {
  const WeightSpec& spec = w.spec();
  for (int64_t group = 0; group < spec.num_groups; ++group) {
    const double scale = load_real(w.scales(group), spec.scale_dtype, row);
    const double zero = w.zero(group, row);
    const double offset = w.offset(group, row);
    for (int64_t p = w.group_starts()[group]; p < w.group_starts()[group + 1]; ++p) {
      const double code = nibble(w.codes(p / kNibblesPerWord)[row], p % kNibblesPerWord);
      values[spec.permuted ? w.order()[p] : p] = scale * (code - zero) + offset;
    }
  }
}

// Calls visit(row, values) for every row of w.
template <class Visit>
void for_each_row(const PlainWeight& w, const Visit& visit) {
  parallel_for(w.spec().n, w.spec().k, [&](int64_t begin, int64_t end) {
    std::vector<double> values(w.spec().k);
    for (int64_t row = begin; row < end; ++row) {
      dequantize_row(w, row, values);
      visit(row, values);
    }
  });
}

}  // namespace

void dequantize(const PlainWeight& w, const Matrix& dense) {
  for_each_row(
      w, [&](int64_t row, const std::vector<double>& values) { store_row(values, dense, row); });
}

void linear(const Matrix& x, const PlainWeight& w, const std::optional<Matrix>& bias,
            const Matrix& y) {
  const int64_t k = x.cols;
  for (int64_t first = 0; first < x.rows; first += kTokensPerPass) {
    const int64_t count = std::min(kTokensPerPass, x.rows - first);
    std::vector<double> inputs(count * k);
    for (int64_t i = 0; i < count * k; ++i) inputs[i] = x.load(first + i / k, i % k);

    for_each_row(w, [&](int64_t row, const std::vector<double>& weights) {
      for (int64_t token = 0; token < count; ++token) {
        const double sum =
            std::inner_product(weights.begin(), weights.end(), inputs.begin() + token * k, 0.0);
        y.store(first + token, row, sum + (bias ? bias->load(0, row) : 0));
      }
    });
  }
}

}  // namespace onchip::reference
