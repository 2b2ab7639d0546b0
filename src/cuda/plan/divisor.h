// Divides by a multiplication, since an integer division costs a lone warp some 200 cycles.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace onchip::cuda {

class Divisor {
 public:
  constexpr Divisor() : Divisor(1) {}
  constexpr explicit Divisor(int divisor)
      : shift_(31 + std::bit_width(std::max(divisor, 1) - 1U)),
        scaled_(static_cast<uint32_t>(((uint64_t{1} << shift_) - 1) / std::max(divisor, 1) + 1)) {}

  // Exact for values below 2^31.
  [[nodiscard]] constexpr int divide(uint32_t value) const {
    return static_cast<int>(uint64_t{value} * scaled_ >> shift_);
  }

 private:
  uint32_t shift_;
  uint32_t scaled_;
};

}  // namespace onchip::cuda
