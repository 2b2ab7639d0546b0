#include "formats/gguf.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <optional>

#include "core/host_buffer.h"
#include "core/parallel.h"
#include "formats/grouping.h"

namespace onchip::formats {
namespace {

constexpr int kWordsPerGroup = kGgufGroupSize / kNibblesPerWord;

// A word of the plain form is one nibble of each of 8 adjacent bytes of a block.
struct WordPlace {
  int byte;
  int shift;
};

WordPlace place_of(const BlockType& type, int word) {
  const int first = type.num_bytes - type.num_values / 2;
  const int words_per_half = type == kQ4K ? kWordsPerGroup : kWordsPerGroup / 2;
  const int half = word / words_per_half;
  return {first + (half / 2 * words_per_half + word % words_per_half) * kNibblesPerWord,
          4 * (half % 2)};
}

uint32_t join_low_nibbles(uint64_t bytes) {
  bytes &= 0x0f0f0f0f0f0f0f0f;
  bytes = (bytes | bytes >> 4) & 0x00ff00ff00ff00ff;
  bytes = (bytes | bytes >> 8) & 0x0000ffff0000ffff;
  return static_cast<uint32_t>(bytes | bytes >> 16);
}

// One block of each of some rows, which fill whole cache lines of the plain form.
struct Column {
  int64_t first_row, end_row;
  int64_t index;
  uint8_t* blocks;  // row 0's
  int64_t row_bytes;

  [[nodiscard]] uint8_t* block(int64_t row) const { return blocks + row * row_bytes; }
};

template <class Visit>
void for_each_column(const WeightSpec& spec, const BlockType& type, void* blocks,
                     const Visit& visit) {
  constexpr int64_t kRows = 64;
  const int64_t per_row = spec.k / type.num_values;
  parallel_for(ceil_div(spec.n, kRows), kRows * spec.k / 8, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin * kRows; row < end * kRows; row += kRows) {
      for (int64_t index = 0; index < per_row; ++index) {
        visit(Column{row, std::min(row + kRows, spec.n), index,
                     static_cast<uint8_t*>(blocks) + index * type.num_bytes,
                     per_row * type.num_bytes});
      }
    }
  });
}

void read_codes(const BlockType& type, const Column& column, const PlainWeight& weight) {
  const int num_words = type.num_values / kNibblesPerWord;
  for (int word = 0; word < num_words; ++word) {
    const auto [byte, shift] = place_of(type, word);
    uint32_t* __restrict codes = weight.codes(column.index * num_words + word);
    for (int64_t row = column.first_row; row < column.end_row; ++row) {
      codes[row] = join_low_nibbles(load_unaligned<uint64_t>(column.block(row) + byte) >> shift);
    }
  }
}

void read_tables(const BlockType& type, const Column& column, const PlainWeight& weight) {
  if (type != kQ4K) {
    auto* scales = reinterpret_cast<uint16_t*>(weight.scales(column.index));
    for (int64_t row = column.first_row; row < column.end_row; ++row) {
      scales[row] = load_unaligned<uint16_t>(column.block(row));
      if (type == kQ41) weight.offsets(column.index)[row] = load_half(column.block(row) + 2);
    }
    return;
  }
  for (int in_block = 0; in_block < kGroupsPerKBlock; ++in_block) {
    const int64_t group = column.index * kGroupsPerKBlock + in_block;
    for (int64_t row = column.first_row; row < column.end_row; ++row) {
      const auto [scale, offset] = k_block_affine(column.block(row), in_block);
      reinterpret_cast<float*>(weight.scales(group))[row] = scale;
      weight.offsets(group)[row] = offset;
    }
  }
}

void write_codes(const BlockType& type, const Column& column, const PlainWeight& weight) {
  const int num_words = type.num_values / kNibblesPerWord;
  for (int word = 0; word < num_words; ++word) {
    const auto [byte, shift] = place_of(type, word);
    const uint32_t* codes = weight.codes(column.index * num_words + word);
    for (int64_t row = column.first_row; row < column.end_row; ++row) {
      for (int i = 0; i < kNibblesPerWord; ++i) {
        column.block(row)[byte + i] |= nibble(codes[row], i) << shift;
      }
    }
  }
}

// Returns what the bytes now hold.
double store_half(double value, uint8_t* bytes) {
  uint16_t bits = 0;
  store_real(&bits, DType::kFloat16, 0, value);
  std::memcpy(bytes, &bits, sizeof(bits));
  return float16_to_float(bits);
}

using Products = std::array<double, kGroupsPerKBlock>;
using Factors = std::array<int, kGroupsPerKBlock>;

// Finds a half and 6-bit numbers that give these products, by trying each number for the largest.
std::optional<Factors> factor(const Products& products, uint8_t* half) {
  constexpr int kLargest = 63;
  const double top = std::ranges::max(products, {}, [](double each) { return std::abs(each); });
  for (int guess = kLargest; guess > 0; --guess) {
    const double unit = store_half(top / guess, half);
    Factors factors{};
    bool exact = true;
    for (int i = 0; i < kGroupsPerKBlock && exact; ++i) {
      const double count = unit == 0 ? 0 : std::round(products[i] / unit);
      exact = count >= 0 && count <= kLargest && count * unit == products[i];
      if (exact) factors[i] = static_cast<int>(count);
    }
    if (exact) return factors;
  }
  return std::nullopt;
}

// The inverse of k_block_affine.
bool write_k_tables(const PlainWeight& weight, int64_t index, int64_t row, uint8_t* block) {
  Products scales;
  Products offsets;
  for (int i = 0; i < kGroupsPerKBlock; ++i) {
    const int64_t group = index * kGroupsPerKBlock + i;
    scales[i] = load_real(weight.scales(group), weight.spec().scale_dtype, row);
    offsets[i] = -weight.offsets(group)[row];
  }
  const std::optional<Factors> of_scales = factor(scales, block);
  const std::optional<Factors> of_offsets = factor(offsets, block + 2);
  if (!of_scales || !of_offsets) return false;
  for (int i = 0; i < 4; ++i) {
    block[4 + i] = (*of_scales)[i] | (*of_scales)[i + 4] >> 4 << 6;
    block[8 + i] = (*of_offsets)[i] | (*of_offsets)[i + 4] >> 4 << 6;
    block[12 + i] = ((*of_scales)[i + 4] & 15) | ((*of_offsets)[i + 4] & 15) << 4;
  }
  return true;
}

// Whether the block holds the scales and offsets exactly.
bool write_tables(const BlockType& type, const PlainWeight& weight, int64_t index, int64_t row,
                  uint8_t* block) {
  if (type == kQ4K) return write_k_tables(weight, index, row, block);
  std::memcpy(block, weight.scales(index) + 2 * row, 2);
  return store_half(weight.offsets(index)[row], block + 2) == weight.offsets(index)[row];
}

}  // namespace

Status from_gguf(const Tensor& blocks, int32_t type_id, int64_t n, int64_t k, PlainWeight& weight) {
  constexpr const char* kOp = "from_gguf";
  BlockType type{};
  ONCHIP_TRY(find_block_type(kOp, type_id, {kQ40, kQ41, kQ4K}, type));
  ONCHIP_TRY(check_blocks(kOp, blocks, type, n, k));
  // Q4_K's scales are products, which a half would round.
  weight = grouped_weight(n, consecutive_groups(k, kGgufGroupSize),
                          type == kQ4K ? DType::kFloat32 : DType::kFloat16,
                          type == kQ40 ? Shift::kSymmetric : Shift::kRealOffsets);
  for_each_column(weight.spec(), type, blocks.data, [&](const Column& column) {
    read_codes(type, column, weight);
    read_tables(type, column, weight);
  });
  return Status::ok();
}

BlockType gguf_type_of(const WeightSpec& spec) {
  return spec.scale_dtype == DType::kFloat16 ? kQ41 : kQ4K;
}

Status to_gguf(const PlainWeight& weight, const Tensor& blocks) {
  constexpr const char* kOp = "to_gguf";
  const WeightSpec& spec = weight.spec();
  const BlockType type = gguf_type_of(spec);
  const auto refusal = [&] {
    return invalid_value(kOp, ": the weight is ", spec, ", which ", type.name, " cannot hold; it ",
                         "takes whole blocks that were read from that type");
  };
  if (spec.shift != Shift::kRealOffsets || spec.permuted || spec.k % type.num_values != 0 ||
      !std::ranges::equal(weight.group_starts(),
                          consecutive_groups(spec.k, kGgufGroupSize).starts)) {
    return refusal();
  }
  ONCHIP_TRY(check_blocks(kOp, blocks, type, spec.n, spec.k));

  // A refusal must leave `blocks` as it was.
  const int64_t num_bytes = spec.n * (spec.k / type.num_values) * type.num_bytes;
  const std::shared_ptr<std::byte> draft = allocate_host(num_bytes);
  std::atomic<bool> exact = true;
  for_each_column(spec, type, draft.get(), [&](const Column& column) {
    write_codes(type, column, weight);
    for (int64_t row = column.first_row; row < column.end_row; ++row) {
      if (!write_tables(type, weight, column.index, row, column.block(row))) exact = false;
    }
  });
  if (!exact) return refusal();
  std::copy_n(draft.get(), num_bytes, blocks.as<std::byte>());
  return Status::ok();
}

}  // namespace onchip::formats
