#include "formats/quantize.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <vector>

#include "core/parallel.h"
#include "formats/grouping.h"

namespace onchip::formats {
namespace {

constexpr const char* kOp = "quantize";
constexpr double kMaxCode = 15;

// Stores the smallest scale that is at least `needed`, so that no value is clipped, and returns it.
double store_scale(double needed, std::byte* scales, DType dtype, int64_t row) {
  store_real(scales, dtype, row, needed);
  if (load_real(scales, dtype, row) < needed) {
    // Positive floats are ordered as their bits.
    if (size_of(dtype) == 2) {
      ++reinterpret_cast<uint16_t*>(scales)[row];
    } else {
      ++reinterpret_cast<uint32_t*>(scales)[row];
    }
  }
  return load_real(scales, dtype, row);
}

// The nearest code to a number of steps.
uint32_t code_for(double steps) { return static_cast<uint32_t>(std::min(steps + 0.5, kMaxCode)); }

void quantize_row(const std::vector<double>& values, int64_t row, const PlainWeight& weight) {
  const WeightSpec& spec = weight.spec();
  const bool symmetric = spec.shift == Shift::kSymmetric;
  for (int64_t group = 0; group < spec.num_groups; ++group) {
    const int64_t begin = weight.group_starts()[group];
    const int64_t end = weight.group_starts()[group + 1];

    // The range includes 0, which an integer zero point must be able to hit.
    double low = 0;
    double high = 0;
    for (int64_t p = begin; p < end; ++p) {
      low = std::min(low, values[p]);
      high = std::max(high, values[p]);
    }
    const double range = symmetric ? 2 * std::max(high, -low) : high - low;
    const double scale = store_scale(range / kMaxCode, weight.scales(group), spec.scale_dtype, row);
    const double inverse = scale > 0 ? 1 / scale : 0;
    const uint32_t zero = symmetric ? kSymmetricZero : code_for(-low * inverse);
    if (!symmetric) {
      weight.set_zero(group, row, zero);
    }
    for (int64_t p = begin; p < end; ++p) {
      weight.codes(p / kNibblesPerWord)[row] |= code_for(values[p] * inverse + zero)
                                                << (4 * (p % kNibblesPerWord));
    }
  }
}

}  // namespace

Status quantize(const Tensor& dense, int64_t group_size, bool symmetric, PlainWeight& weight) {
  ONCHIP_TRY(check_host_array({kOp, "dense", dense}, kFloatDTypes, 2));
  const int64_t n = dense.shape[0];
  const int64_t k = dense.shape[1];
  ONCHIP_TRY(check_weight_dims(kOp, n, k));
  ONCHIP_TRY(resolve_group_size(kOp, k, group_size));
  const PlainWeight result = grouped_weight(n, consecutive_groups(k, group_size), dense.dtype,
                                            symmetric ? Shift::kSymmetric : Shift::kZeroPoints);

  std::mutex mutex;
  int64_t first_bad = n * k;
  // Eight rows share a word of zero points, so they share a thread.
  parallel_for(ceil_div(n, kNibblesPerWord), kNibblesPerWord * k, [&](int64_t begin, int64_t end) {
    std::vector<double> values(k);
    for (int64_t row = begin * kNibblesPerWord; row < std::min(end * kNibblesPerWord, n); ++row) {
      for (int64_t p = 0; p < k; ++p) {
        values[p] = load_real(dense.data, dense.dtype, row * k + p);
        if (!std::isfinite(values[p])) {
          const std::lock_guard lock(mutex);
          first_bad = std::min(first_bad, row * k + p);
          return;
        }
      }
      quantize_row(values, row, result);
    }
  });
  if (first_bad < n * k) {
    return invalid_value(kOp, ": dense[", first_bad / k, ", ", first_bad % k, "] is ",
                         load_real(dense.data, dense.dtype, first_bad), "; pass finite values");
  }
  weight = result;
  return Status::ok();
}

}  // namespace onchip::formats
