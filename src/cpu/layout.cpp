#include "cpu/layout.h"

#include <algorithm>
#include <cmath>

#include "core/parallel.h"

namespace onchip::cpu {
namespace {

int shift_bytes(Shift shift) {
  if (shift == Shift::kSymmetric) return 0;
  return shift == Shift::kZeroPoints ? sizeof(uint8_t) : sizeof(float);
}

// Swaps the bits under `mask` with those `distance` above them.
uint32_t swap_bits(uint32_t word, uint32_t mask, int distance) {
  const uint32_t differing = (word ^ word >> distance) & mask;
  return word ^ differing ^ differing << distance;
}

uint32_t swap_middle_nibbles(uint32_t word) { return swap_bits(word, 0x00f000f0, 4); }
uint32_t swap_middle_bytes(uint32_t word) { return swap_bits(word, 0x0000ff00, 8); }

struct Panel {
  int64_t index;
  int64_t first_row;
  int64_t num_rows;
};

// Calls visit(panel, line) for `num_lines` lines of every panel. A few lines at a time keep both
// forms' accesses in cache.
template <class Visit>
void for_each_line(const Layout& packed, int64_t num_lines, const Visit& visit) {
  constexpr int64_t kLines = 8;
  parallel_for(packed.num_panels(), num_lines * kPanelRows, [&](int64_t begin, int64_t end) {
    for (int64_t first = 0; first < num_lines; first += kLines) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t row = index * kPanelRows;
        const Panel panel{index, row, std::min<int64_t>(kPanelRows, packed.spec().n - row)};
        for (int64_t line = first; line < std::min(first + kLines, num_lines); ++line) {
          visit(panel, line);
        }
      }
    }
  });
}

void pack_tables(const PlainWeight& plain, const Layout& packed, const Panel& panel,
                 int64_t group) {
  const int64_t size = size_of(plain.spec().scale_dtype);
  std::byte* scales = packed.scales(panel.index, group);
  std::fill_n(scales, kPanelRows * size, std::byte{});
  std::copy_n(plain.scales(group) + panel.first_row * size, panel.num_rows * size, scales);
  for (int64_t i = 0; i < kPanelRows; ++i) {
    const int64_t row = panel.first_row + std::min(i, panel.num_rows - 1);
    if (plain.spec().shift == Shift::kZeroPoints) {
      packed.zeros(panel.index, group)[i] = plain.zero(group, row);
    } else if (plain.spec().shift == Shift::kRealOffsets) {
      packed.offsets(panel.index, group)[i] = plain.offsets(group)[row];
    }
  }
}

double energy_of(const PlainWeight& plain, int64_t group) {
  constexpr int kLargestCode = 15;
  const WeightSpec& spec = plain.spec();
  double energy = 0;
  for (int64_t row = 0; row < spec.n; ++row) {
    const double scale = load_real(plain.scales(group), spec.scale_dtype, row);
    const double first = plain.offset(group, row) - scale * plain.zero(group, row);
    const double largest = std::max(std::abs(first), std::abs(first + kLargestCode * scale));
    energy += largest * largest;
  }
  return energy;
}

void unpack_tables(const Layout& packed, const PlainWeight& plain, const Panel& panel,
                   int64_t group) {
  const int64_t size = size_of(plain.spec().scale_dtype);
  std::copy_n(packed.scales(panel.index, group), panel.num_rows * size,
              plain.scales(group) + panel.first_row * size);
  for (int64_t i = 0; i < panel.num_rows; ++i) {
    const int64_t row = panel.first_row + i;
    if (plain.spec().shift == Shift::kZeroPoints) {
      plain.set_zero(group, row, packed.zeros(panel.index, group)[i]);
    } else if (plain.spec().shift == Shift::kRealOffsets) {
      plain.offsets(group)[row] = packed.offsets(panel.index, group)[i];
    }
  }
}

}  // namespace

Layout::Layout(const WeightSpec& spec, void* data)
    : spec_(spec),
      data_(static_cast<std::byte*>(data)),
      scales_(num_panels() * num_words() * kPanelRows * int64_t{sizeof(uint32_t)}),
      shifts_(scales_ + table_index(num_panels(), 0) * size_of(spec.scale_dtype)),
      energies_(shifts_ + table_index(num_panels(), 0) * shift_bytes(spec.shift)) {}

int64_t Layout::num_bytes() const {
  const int64_t num_indices = spec_.num_groups + 1 + (spec_.permuted ? spec_.k : 0);
  return energies_ + spec_.num_groups * int64_t{sizeof(double)} +
         num_indices * int64_t{sizeof(int32_t)};
}

void pack(const PlainWeight& plain, const Layout& packed) {
  const WeightSpec& spec = plain.spec();
  for_each_line(packed, packed.num_words(), [&](const Panel& panel, int64_t word) {
    const uint32_t* from = plain.codes(word) + panel.first_row;
    uint32_t* to = packed.codes(panel.index, word);
    std::transform(from, from + panel.num_rows, to,
                   [](uint32_t codes) { return swap_middle_bytes(swap_middle_nibbles(codes)); });
    std::fill(to + panel.num_rows, to + kPanelRows, 0);
  });
  for_each_line(packed, spec.num_groups, [&](const Panel& panel, int64_t group) {
    pack_tables(plain, packed, panel, group);
  });
  parallel_for(spec.num_groups, spec.n, [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group)
      packed.energies()[group] = energy_of(plain, group);
  });
  std::ranges::copy(plain.group_starts(), packed.group_starts().begin());
  std::ranges::copy(plain.order(), packed.order().begin());
}

PlainWeight unpack(const Layout& packed) {
  const WeightSpec& spec = packed.spec();
  PlainWeight plain(spec);
  for_each_line(packed, packed.num_words(), [&](const Panel& panel, int64_t word) {
    const uint32_t* from = packed.codes(panel.index, word);
    std::transform(from, from + panel.num_rows, plain.codes(word) + panel.first_row,
                   [](uint32_t codes) { return swap_middle_nibbles(swap_middle_bytes(codes)); });
  });
  for_each_line(packed, spec.num_groups, [&](const Panel& panel, int64_t group) {
    unpack_tables(packed, plain, panel, group);
  });
  std::ranges::copy(packed.group_starts(), plain.group_starts().begin());
  std::ranges::copy(packed.order(), plain.order().begin());
  return plain;
}

}  // namespace onchip::cpu
