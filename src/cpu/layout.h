// The CPU's packed weight: panels of 32 rows, which a thread reads from end to end.
//
//   codes [panel][word][row] | scales [panel][group][row] | zeros or offsets, likewise |
//   group energies | group starts | order
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/plain_weight.h"

namespace onchip::cpu {

inline constexpr int kPanelRows = 32;

// Nibbles i and 4 + i of a packed word hold positions 2 i and 2 i + 1, so a shift and a mask give a
// pair of adjacent 16-bit codes. Zeros take a byte each.
class Layout {
 public:
  Layout(const WeightSpec& spec, void* data);

  [[nodiscard]] const WeightSpec& spec() const { return spec_; }
  [[nodiscard]] int64_t num_panels() const { return ceil_div(spec_.n, kPanelRows); }
  [[nodiscard]] int64_t num_words() const { return ceil_div(spec_.k, kNibblesPerWord); }
  [[nodiscard]] int64_t num_bytes() const;

  [[nodiscard]] uint32_t* codes(int64_t panel, int64_t word) const {
    return reinterpret_cast<uint32_t*>(data_) + (panel * num_words() + word) * kPanelRows;
  }
  [[nodiscard]] std::byte* scales(int64_t panel, int64_t group) const {
    return data_ + scales_ + table_index(panel, group) * size_of(spec_.scale_dtype);
  }
  [[nodiscard]] uint8_t* zeros(int64_t panel, int64_t group) const {
    return reinterpret_cast<uint8_t*>(data_ + shifts_) + table_index(panel, group);
  }
  [[nodiscard]] float* offsets(int64_t panel, int64_t group) const {
    return reinterpret_cast<float*>(data_ + shifts_) + table_index(panel, group);
  }
  // For each group, a bound on the sum of the squares of any one input's weights.
  [[nodiscard]] double* energies() const { return reinterpret_cast<double*>(data_ + energies_); }
  [[nodiscard]] std::span<int32_t> group_starts() const {
    return {reinterpret_cast<int32_t*>(energies() + spec_.num_groups),
            static_cast<size_t>(spec_.num_groups + 1)};
  }
  [[nodiscard]] std::span<int32_t> order() const {
    return {std::to_address(group_starts().end()),
            static_cast<size_t>(spec_.permuted ? spec_.k : 0)};
  }

 private:
  [[nodiscard]] int64_t table_index(int64_t panel, int64_t group) const {
    return (panel * spec_.num_groups + group) * kPanelRows;
  }

  WeightSpec spec_;
  std::byte* data_;
  int64_t scales_;  // byte offsets
  int64_t shifts_;
  int64_t energies_;
};

void pack(const PlainWeight& plain, const Layout& packed);
PlainWeight unpack(const Layout& packed);

}  // namespace onchip::cpu
