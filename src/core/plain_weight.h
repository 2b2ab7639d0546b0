// The one form that every checkpoint format converts to and every back end packs from.
//
// The k inputs are sorted so that each group is a range of positions; groups may have any length.
// For output `row` and a position p of group g:
//
//   w[row, order[p]] = scale[g, row] * (code[p, row] - zero[g, row]) + offset[g, row]
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <ostream>
#include <span>

#include "core/dtype.h"
#include "core/math.h"

namespace onchip {

inline constexpr int64_t kMaxWeightDim = int64_t{1} << 24;
inline constexpr uint32_t kSymmetricZero = 8;

enum class Shift : int32_t {
  kSymmetric,    // zero = 8, offset = 0
  kZeroPoints,   // 4-bit zeros, offset = 0
  kRealOffsets,  // zero = 0, fp32 offsets
};

struct WeightSpec {
  int64_t n = 0;
  int64_t k = 0;
  int64_t num_groups = 0;
  DType scale_dtype = DType::kFloat16;
  Shift shift = Shift::kSymmetric;
  bool permuted = false;

  bool operator==(const WeightSpec&) const = default;
};

std::ostream& operator<<(std::ostream& out, const WeightSpec& spec);

// A handle: copies share one block of memory.
class PlainWeight {
 public:
  PlainWeight() = default;
  // Allocates zeroed memory.
  explicit PlainWeight(const WeightSpec& spec);
  // Views size_bytes(spec) bytes that the caller keeps alive.
  PlainWeight(const WeightSpec& spec, void* data);

  static int64_t size_bytes(const WeightSpec& spec);

  [[nodiscard]] const WeightSpec& spec() const { return spec_; }
  [[nodiscard]] const std::byte* data() const { return data_; }

  // n words: word `row` holds positions 8 * word to 8 * word + 7, lowest nibble first.
  [[nodiscard]] uint32_t* codes(int64_t word) const {
    return reinterpret_cast<uint32_t*>(data_) + word * spec_.n;
  }
  // n values of spec().scale_dtype.
  [[nodiscard]] std::byte* scales(int64_t group) const {
    return data_ + sections_.scales + group * spec_.n * size_of(spec_.scale_dtype);
  }
  // With kZeroPoints: n nibbles, in whole words.
  [[nodiscard]] uint32_t* zeros(int64_t group) const {
    return reinterpret_cast<uint32_t*>(data_ + sections_.shifts) +
           group * ceil_div(spec_.n, kNibblesPerWord);
  }
  // With kRealOffsets: n values.
  [[nodiscard]] float* offsets(int64_t group) const {
    return reinterpret_cast<float*>(data_ + sections_.shifts) + group * spec_.n;
  }
  [[nodiscard]] int zero(int64_t group, int64_t row) const {
    if (spec_.shift != Shift::kZeroPoints)
      return spec_.shift == Shift::kSymmetric ? kSymmetricZero : 0;
    return static_cast<int>(nibble(zeros(group)[row / kNibblesPerWord], row % kNibblesPerWord));
  }
  // Once for each row, on zeroed memory. Eight rows share a word, so one thread must set them all.
  void set_zero(int64_t group, int64_t row, uint32_t zero) const {
    zeros(group)[row / kNibblesPerWord] |= zero << (4 * (row % kNibblesPerWord));
  }
  [[nodiscard]] float offset(int64_t group, int64_t row) const {
    return spec_.shift == Shift::kRealOffsets ? offsets(group)[row] : 0;
  }
  // Group g is the positions from starts[g] up to starts[g + 1].
  [[nodiscard]] std::span<int32_t> group_starts() const {
    return indices(sections_.starts, spec_.num_groups + 1);
  }
  // The input at each position; empty unless spec().permuted.
  [[nodiscard]] std::span<int32_t> order() const {
    return indices(sections_.order, spec_.permuted ? spec_.k : 0);
  }
  [[nodiscard]] int32_t input_at(int32_t position) const {
    return spec_.permuted ? order()[position] : position;
  }

 private:
  // Byte offsets; the codes come first.
  struct Sections {
    int64_t scales, shifts, starts, order, end;
  };
  static Sections sections_of(const WeightSpec& spec);

  [[nodiscard]] std::span<int32_t> indices(int64_t section, int64_t count) const {
    return {reinterpret_cast<int32_t*>(data_ + section), static_cast<size_t>(count)};
  }

  WeightSpec spec_;
  Sections sections_{};
  std::shared_ptr<std::byte> owned_;
  std::byte* data_ = nullptr;
};

}  // namespace onchip
