#include "core/dtype.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>

#include "support/compare.h"

namespace onchip::testing {
namespace {

// As long as the widest type, which the compiler cannot rule out.
using Cell = std::array<uint16_t, 4>;

uint16_t rounded(double value, DType dtype) {
  alignas(double) Cell cell{};
  store_real(cell.data(), dtype, 0, value);
  return cell[0];
}

double value_of(int bits, DType dtype) {
  alignas(double) const Cell cell{static_cast<uint16_t>(bits)};
  return load_real(cell.data(), dtype, 0);
}

TEST(DType, KnownValues) {
  EXPECT_EQ(value_of(0x3800, DType::kFloat16), 0.5);
  EXPECT_EQ(value_of(0x8001, DType::kFloat16), -0x1p-24);
  EXPECT_EQ(value_of(0x7bff, DType::kFloat16), 65504);
  EXPECT_EQ(value_of(0x4800, DType::kBFloat16), 131072);
  EXPECT_EQ(rounded(65519.9, DType::kFloat16), 0x7bff);
  EXPECT_EQ(rounded(65520, DType::kFloat16), 0x7c00);
  EXPECT_EQ(rounded(-std::numeric_limits<double>::infinity(), DType::kBFloat16), 0xff80);
  EXPECT_TRUE(std::isnan(value_of(rounded(std::nan(""), DType::kFloat16), DType::kFloat16)));
}

TEST(DType, EveryValueRoundsToNearestEven) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    for (int bits = 0; std::isfinite(value_of(bits + 1, dtype)); ++bits) {
      const double low = value_of(bits, dtype);
      const double middle = (low + value_of(bits + 1, dtype)) / 2;
      ASSERT_EQ(rounded(-low, dtype), bits | 0x8000);
      ASSERT_EQ(rounded(std::nextafter(middle, 0), dtype), bits);
      ASSERT_EQ(rounded(middle, dtype), bits + bits % 2);
      ASSERT_EQ(rounded(std::nextafter(middle, 2 * middle), dtype), bits + 1);
    }
  }
}

TEST(Comparison, RejectsNanAndZeros) {
  const HostMatrix exact = random_matrix(DType::kFloat64, 4, 32);
  HostMatrix got = random_matrix(DType::kFloat16, 4, 32);
  const double bound = tolerance(DType::kFloat16);
  EXPECT_LE(relative_error(got, exact), bound);
  store_real(got.bytes.data(), got.dtype, 77, std::nan(""));
  EXPECT_FALSE(relative_error(got, exact) <= bound);
  EXPECT_FALSE(relative_error({DType::kFloat16, 4, 32}, exact) <= bound);
}

}  // namespace
}  // namespace onchip::testing
