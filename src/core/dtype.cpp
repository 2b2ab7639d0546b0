#include "core/dtype.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace onchip {
namespace {

uint16_t round_to_16_bits(double value, int mantissa_bits) {
  const int max_exponent = (1 << (14 - mantissa_bits)) - 1;
  const int min_exponent = 1 - max_exponent;
  const int infinity = 0x7fff >> mantissa_bits << mantissa_bits;
  if (std::isnan(value)) return 0x7fff;

  const double magnitude = std::abs(value);
  const int exponent = std::max(std::ilogb(magnitude), min_exponent);
  int bits = infinity;
  if (exponent <= max_exponent) {
    // The leading one, and a carry out of the mantissa, both add to the exponent field.
    const double significand = std::nearbyint(std::ldexp(magnitude, mantissa_bits - exponent));
    bits = ((exponent - min_exponent) << mantissa_bits) + static_cast<int>(significand);
  }
  return static_cast<uint16_t>(std::signbit(value) ? bits | 0x8000 : bits);
}

}  // namespace

std::ostream& operator<<(std::ostream& out, DType dtype) {
  constexpr std::array<const char*, kNumDTypes> kNames = {
      "float16", "bfloat16", "float32", "float64", "int32", "int64", "bool", "uint8", "int8"};
  const auto index = static_cast<size_t>(dtype);
  return index < kNames.size() ? out << kNames[index] : out << "dtype " << static_cast<int>(dtype);
}

void store_real(void* array, DType dtype, int64_t index, double value) {
  switch (dtype) {
    case DType::kFloat16:
      static_cast<uint16_t*>(array)[index] = round_to_16_bits(value, 10);
      break;
    case DType::kBFloat16:
      static_cast<uint16_t*>(array)[index] = round_to_16_bits(value, 7);
      break;
    case DType::kFloat32:
      static_cast<float*>(array)[index] = static_cast<float>(value);
      break;
    default:
      static_cast<double*>(array)[index] = value;
  }
}

}  // namespace onchip
