#include "fuzz/array.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace onchip::fuzz {
namespace {

constexpr double kMostBytes = 1 << 21;
constexpr double kBeyondAnyMemory = 0x1p63;

bool is_real(DType dtype) { return dtype >= DType::kFloat16 && dtype <= DType::kFloat64; }

void store(uint8_t* element, DType dtype, double value) {
  int64_t bits = 0;
  if (is_real(dtype)) {
    store_real(&bits, dtype, 0, value);
  } else if (std::abs(value) < kBeyondAnyMemory) {
    bits = dtype == DType::kBool ? int64_t{value > 0} : static_cast<int64_t>(value);
  }
  std::copy_n(reinterpret_cast<uint8_t*>(&bits), size_of(dtype), element);
}

double load(const uint8_t* element, DType dtype) {
  if (is_real(dtype)) return load_real(element, dtype, 0);
  return dtype == DType::kInt32 ? *reinterpret_cast<const int32_t*>(element) : *element;
}

}  // namespace

Array::Array(const onchip_tensor& given, const Fill& fill, int skew) : view(given) {
  const int rank = std::clamp(view.ndim, 0, ONCHIP_MAX_DIMS);
  const int size = size_of(dtype());
  double packed = size;
  double below = 0;
  double span = size;
  for (int dim = 0; dim < rank; ++dim) {
    const double length = std::max(0.0, static_cast<double>(view.shape[dim]));
    const double reach = (length - 1) * static_cast<double>(view.strides[dim]) * size;
    packed *= length;
    below -= std::min(reach, 0.0);
    span += std::abs(reach);
  }
  // A description that no memory could match gets none, and must be refused.
  const bool has_memory = packed > 0 && std::max(packed, span) < kBeyondAnyMemory;
  if (has_memory && std::max(packed, span) > kMostBytes) throw TooLarge{};
  memory_.assign(skew + (has_memory ? static_cast<size_t>(span) : 1), 0xff);
  const int64_t first = skew + (has_memory ? static_cast<int64_t>(below) : 0);
  view.data = &memory_[first];
  for (int64_t index = 0; has_memory && index < static_cast<int64_t>(packed) / size; ++index) {
    int64_t offset = 0;
    int64_t rest = index;
    for (int dim = rank - 1; dim >= 0; rest /= view.shape[dim--]) {
      offset += rest % view.shape[dim] * view.strides[dim];
    }
    offsets_.push_back(first + offset * size);
    if (fill) store(&memory_[offsets_.back()], dtype(), fill(index));
  }
}

std::vector<double> Array::values() const {
  std::vector<double> all;
  all.reserve(offsets_.size());
  for (const int64_t offset : offsets_) all.push_back(load(&memory_[offset], dtype()));
  return all;
}

bool Array::gaps_are_unchanged() const {
  std::vector<uint8_t> gaps = memory_;
  for (const int64_t offset : offsets_) {
    std::copy_n(&before_[offset], size_of(dtype()), &gaps[offset]);
  }
  return gaps == before_;
}

}  // namespace onchip::fuzz
