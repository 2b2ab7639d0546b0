// Element types, and conversions between the floating-point ones.
#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <ostream>

namespace onchip {

enum class DType : int32_t {
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kInt32,
  kInt64,
  kBool,
  kUInt8,
  kInt8
};
inline constexpr int kNumDTypes = 9;

// The types that operations compute on.
inline constexpr std::initializer_list<DType> kFloatDTypes = {DType::kFloat16, DType::kBFloat16,
                                                              DType::kFloat32};

constexpr int size_of(DType dtype) {
  if (dtype == DType::kBool || dtype == DType::kUInt8 || dtype == DType::kInt8) return 1;
  if (dtype == DType::kFloat16 || dtype == DType::kBFloat16) return 2;
  return dtype == DType::kFloat32 || dtype == DType::kInt32 ? 4 : 8;
}

std::ostream& operator<<(std::ostream& out, DType dtype);

inline float bfloat16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline float float16_to_float(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7fffU;
  if (magnitude >= 0x7c00U) return std::bit_cast<float>(sign | 0x7f800000U | magnitude << 13);
  if (magnitude >= 0x0400U) return std::bit_cast<float>(sign | (magnitude + (112U << 10)) << 13);
  const float subnormal = static_cast<float>(magnitude) * 0x1p-24F;
  return sign != 0 ? -subnormal : subnormal;
}

// Element `index` of a floating-point array.
inline double load_real(const void* array, DType dtype, int64_t index) {
  switch (dtype) {
    case DType::kFloat16:
      return float16_to_float(static_cast<const uint16_t*>(array)[index]);
    case DType::kBFloat16:
      return bfloat16_to_float(static_cast<const uint16_t*>(array)[index]);
    case DType::kFloat32:
      return static_cast<const float*>(array)[index];
    default:
      return static_cast<const double*>(array)[index];
  }
}

// Rounds once, to nearest even.
void store_real(void* array, DType dtype, int64_t index, double value);

}  // namespace onchip
