// Divides by a multiplication, since an integer division costs a lone warp some 200 cycles.
#pragma once

#include <algorithm>
#include <cstdint>

namespace onchip::cuda {

class SmallDivisor {
 public:
  constexpr explicit SmallDivisor(int divisor = 1)
      : scaled_((1U << kBits) / std::max(divisor, 1) + 1) {}

  // Exact for values below 2^11 and divisors up to 2^9.
  [[nodiscard]] constexpr int divide(unsigned value) const {
    return static_cast<int>(value * scaled_ >> kBits);
  }

 private:
  static constexpr int kBits = 20;
  uint32_t scaled_;
};

}  // namespace onchip::cuda
