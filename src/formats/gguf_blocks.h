// What GGUF's block types have in common.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>

#include "core/tensor.h"

namespace onchip::formats {

struct BlockType {
  int32_t id;  // ggml's
  const char* name;
  int num_values;
  int num_bytes;

  bool operator==(const BlockType& other) const { return id == other.id; }
};

inline constexpr BlockType kQ40{2, "Q4_0", 32, 18};
inline constexpr BlockType kQ41{3, "Q4_1", 32, 20};
inline constexpr BlockType kQ50{6, "Q5_0", 32, 22};
inline constexpr BlockType kQ51{7, "Q5_1", 32, 24};
inline constexpr BlockType kQ80{8, "Q8_0", 32, 34};
inline constexpr BlockType kQ4K{12, "Q4_K", 256, 144};
inline constexpr BlockType kQ5K{13, "Q5_K", 256, 176};
inline constexpr BlockType kQ6K{14, "Q6_K", 256, 210};

// The values that share a scale, in every type but Q6_K.
inline constexpr int kGgufGroupSize = 32;
inline constexpr int kGroupsPerKBlock = 8;

Status find_block_type(const char* op, int32_t id, std::initializer_list<BlockType> known,
                       BlockType& type);

// They are the bytes of an [n, k] matrix: flat, or cut into rows, blocks or both.
Status check_blocks(const char* op, const Tensor& blocks, const BlockType& type, int64_t n,
                    int64_t k);

// Blocks have no alignment.
template <class T>
T load_unaligned(const uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

inline float load_half(const uint8_t* bytes) {
  return float16_to_float(load_unaligned<uint16_t>(bytes));
}

// A group's values are scale * code + offset.
struct Affine {
  float scale;
  float offset;
};

// Q4_K and Q5_K start with two halves, which multiply each group's two 6-bit numbers. Groups 0 to
// 3 have theirs in the low bits of 8 bytes; 4 to 7 have the spare bits, and nibbles of 4 more.
inline Affine k_block_affine(const uint8_t* block, int group) {
  const uint8_t* bits = block + 4 + group % 4;
  const int scale = group < 4 ? bits[0] & 63 : (bits[8] & 15) | bits[0] >> 6 << 4;
  const int offset = group < 4 ? bits[4] & 63 : bits[8] >> 4 | bits[4] >> 6 << 4;
  return {load_half(block) * static_cast<float>(scale),
          -load_half(block + 2) * static_cast<float>(offset)};
}

}  // namespace onchip::formats
