// The CPU's linear, on every instruction set that this processor has.
#include <omp.h>

#include <cstring>

#include "cpu/linear.h"
#include "host/cpu_test.h"

namespace onchip::testing {
namespace {

struct CpuWeight {
  std::vector<std::byte> bytes;
  PackedWeight packed;

  explicit CpuWeight(const PlainWeight& plain)
      : bytes(cpu::Layout(plain.spec(), nullptr).num_bytes(), std::byte{0xff}) {
    packed.spec = plain.spec();
    packed.data = bytes.data();
    cpu::pack(plain, {packed.spec, packed.data});
  }
};

HostMatrix multiply(HostMatrix x, const PlainWeight& plain, DType result,
                    const std::optional<Matrix>& bias = {}) {
  HostMatrix y{result, x.rows, plain.spec().n};
  std::ranges::fill(y.bytes, std::byte{0xff});
  cpu::linear({x.view(), CpuWeight(plain).packed, bias, y.view(), {}, nullptr});
  return y;
}

void expect_close(const HostMatrix& x, const PlainWeight& plain,
                  const std::optional<Matrix>& bias = {}) {
  const HostMatrix exact = exact_linear(x, plain, bias);
  for (const DType result : {x.dtype, DType::kFloat32}) {
    EXPECT_LE(relative_error(multiply(x, plain, result, bias), exact), tolerance(result))
        << x.dtype << " to " << result << ", m " << x.rows;
  }
}

void set(HostMatrix& matrix, int64_t index, double value) {
  store_real(matrix.bytes.data(), matrix.dtype, index, value);
}

using CpuLinear = CpuTest;
INSTANTIATE_TEST_SUITE_P(Targets, CpuLinear, every_target(), target_name);

TEST_P(CpuLinear, RandomLayersMatchTheReference) {
  std::mt19937 random(1);
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  const std::array group_sizes = {0, 5, 16, 32, 128, 1000};
  for (int trial = 0; trial < 150; ++trial) {
    const WeightCase weight{.k = 1 + below(2500),
                            .n = 20 + below(100),
                            .group_size = group_sizes[below(6)],
                            .shift = static_cast<Shift>(below(3)),
                            .permuted = below(2) == 0,
                            .scale_dtype = kFloats[below(3)]};
    SCOPED_TRACE(weight);
    HostMatrix bias = random_matrix(kFloats[below(3)], 1, weight.n, 3);
    const int64_t m = trial % 25 == 0 ? 131 : 1 + below(18);
    expect_close(random_matrix(kFloats[below(3)], m, weight.k), random_weight(weight), bias.view());
  }
}

// The outliers meet weights of zero, so the result rests on the inputs that they would drown.
TEST_P(CpuLinear, OutliersLeaveTheirNeighboursIntact) {
  const PlainWeight w = random_weight({512, 64});
  for (int word = 0; word < 64; word += 16) std::fill_n(w.codes(word), 64, 0x88888888U);
  for (const DType dtype : kFloats) {
    for (const double outlier : {10.0, 15.0, 31.0, 63.0, 250.0, 3e3, 6e4, 1e20}) {
      if (dtype == DType::kFloat16 && outlier > 6e4) continue;
      SCOPED_TRACE(outlier);
      HostMatrix x = random_matrix(dtype, 3, 512);
      for (int i = 0; i < 2 * 512; i += 128) set(x, i, outlier);
      expect_close(x, w);
    }
  }
}

TEST_P(CpuLinear, ManyLargeInputsLeaveTheSmallOnesIntact) {
  const PlainWeight w = random_weight({1024, 64});
  for (int i = 0; i < 128 * 64; ++i) w.codes(0)[i] = (w.codes(0)[i] & 0xfU) | 0x88888880U;
  for (const DType dtype : kFloats) {
    for (const double factor : {2, 5, 15, 50, 300, 10000}) {
      SCOPED_TRACE(factor);
      HostMatrix x = random_matrix(dtype, 3, 1024);
      for (int i = 0; i < 3 * 1024; ++i) set(x, i, i % 8 == 0 ? x[i] : factor * x[i]);
      expect_close(x, w);
    }
  }
}

TEST_P(CpuLinear, EqualInputsThatRoundAlikeDoNotAddUp) {
  const PlainWeight w = random_weight({4096, 40});
  std::fill_n(w.codes(0), 512 * 40, 0xffffffffU);
  for (int i = 0; i < 32 * 40; ++i) store_real(w.scales(0), DType::kFloat16, i, 0.01);
  for (const DType dtype : kFloats) {
    for (const double small : {0.03, 0.01, 2e-3, 7e-4, 1e-4, 3e-5, 1e-6}) {
      SCOPED_TRACE(small);
      HostMatrix x{dtype, 1, 4096};
      for (int i = 0; i < 4096; ++i) set(x, i, i % 128 == 0 ? 1 : small);
      expect_close(x, w);
    }
  }
}

TEST_P(CpuLinear, InputsOfAnyMagnitudeKeepTheirDigits) {
  const PlainWeight w = random_weight({300, 40, 128, Shift::kZeroPoints});
  for (const DType dtype : {DType::kBFloat16, DType::kFloat32}) {
    for (const double factor : {1e-36, 1e-20, 1e20, 1e36}) {
      HostMatrix x = random_matrix(dtype, 2, 300);
      for (int i = 0; i < 600; ++i) set(x, i, factor * x[i]);
      expect_close(x, w);
    }
  }
}

TEST_P(CpuLinear, ARowThatIsNotFiniteSpoilsOnlyItself) {
  const PlainWeight w = random_weight({256, 40});
  for (const DType dtype : kFloats) {
    HostMatrix x = random_matrix(dtype, 3, 256);
    const HostMatrix clean = multiply(x, w, dtype);
    set(x, 7, NAN);
    set(x, 2 * 256 + 200, -HUGE_VAL);
    const HostMatrix y = multiply(x, w, dtype);
    const HostMatrix exact = exact_linear(x, w);
    for (int i = 0; i < 40; ++i) {
      EXPECT_TRUE(std::isnan(y[i]));
      EXPECT_EQ(y[40 + i], clean[40 + i]);
      EXPECT_TRUE(std::isnan(exact[80 + i]) ? std::isnan(y[80 + i]) : y[80 + i] == exact[80 + i]);
    }
  }
}

TEST_P(CpuLinear, ResultsRoundToNearestEven) {
  const PlainWeight w = random_weight({1, 1000});
  HostMatrix bias = random_matrix(DType::kFloat32, 1, 1000);
  for (int i = 0; i < 300; ++i) set(bias, i, 1 + i * 0x1p-11);
  for (int i = 300; i < 400; ++i) set(bias, i, bias[i] * (i % 2 == 0 ? 1e-6 : 1e5));
  for (const DType dtype : kFloats) {
    HostMatrix expected{dtype, 1, 1000};
    for (int i = 0; i < 1000; ++i) set(expected, i, bias[i]);
    EXPECT_EQ(multiply({dtype, 1, 1}, w, dtype, bias.view()).bytes, expected.bytes) << dtype;
  }
}

TEST_P(CpuLinear, BitsDoNotDependOnTheThreadCount) {
  const int num_threads = omp_get_max_threads();
  for (const int n : {20, 100, 1500}) {
    const PlainWeight w = random_weight({9000, n});
    const HostMatrix x = random_matrix(DType::kFloat32, 19, 9000);
    omp_set_num_threads(1);
    const HostMatrix alone = multiply(x, w, DType::kFloat32);
    for (const int count : {2, 7}) {
      omp_set_num_threads(count);
      EXPECT_EQ(multiply(x, w, DType::kFloat32).bytes, alone.bytes) << n << ", " << count;
    }
  }
  omp_set_num_threads(num_threads);
}

TEST(CpuLayout, UnpackingRestoresEveryByte) {
  for (const Shift shift : {Shift::kSymmetric, Shift::kZeroPoints, Shift::kRealOffsets}) {
    const PlainWeight plain = random_weight({1000, 72, 0, shift, true});
    const CpuWeight w(plain);
    const PlainWeight back = cpu::unpack({w.packed.spec, w.packed.data});
    EXPECT_EQ(std::memcmp(back.data(), plain.data(), PlainWeight::size_bytes(plain.spec())), 0);
  }
}

}  // namespace
}  // namespace onchip::testing
