// A fuzzer's bytes, read as decisions. Zeros, and so the end of the bytes, give the plainest call.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>

namespace onchip::fuzz {

class Choices {
 public:
  explicit Choices(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  int64_t up_to(int64_t most) {
    int64_t value = 0;
    for (int64_t reach = 1; reach <= most; reach <<= 8) value += reach * next();
    return value % (most + 1);
  }

  bool one_in(int64_t count) { return up_to(count - 1) == count - 1; }

  template <class T>
  T among(std::initializer_list<T> values) {
    return values.begin()[up_to(std::ssize(values) - 1)];
  }

 private:
  uint8_t next() { return position_ < bytes_.size() ? bytes_[position_++] : 0; }

  std::span<const uint8_t> bytes_;
  size_t position_ = 0;
};

}  // namespace onchip::fuzz
