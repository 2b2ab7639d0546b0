#include "formats/gguf_dense.h"

#include "core/math.h"
#include "core/parallel.h"
#include "formats/gguf_blocks.h"

namespace onchip::formats {
namespace {

using Decoder = void (*)(const uint8_t* block, float* values);

// | d | 32 signed bytes |
void decode_q8_0(const uint8_t* __restrict block, float* __restrict values) {
  const float scale = load_half(block);
  for (int i = 0; i < kGgufGroupSize; ++i) {
    values[i] = scale * static_cast<float>(static_cast<int8_t>(block[2 + i]));
  }
}

// | 32 fifth bits | nibbles as in Q4_0 |
int five_bit_code(const uint8_t* codes, int i) {
  return static_cast<int>(nibble(codes[4 + i % 16], i / 16)) | (codes[i / 8] >> (i % 8) & 1) << 4;
}

// | d | codes |
void decode_q5_0(const uint8_t* __restrict block, float* __restrict values) {
  const float scale = load_half(block);
  for (int i = 0; i < kGgufGroupSize; ++i) {
    values[i] = scale * static_cast<float>(five_bit_code(block + 2, i) - 16);
  }
}

// | d | m | codes |
void decode_q5_1(const uint8_t* __restrict block, float* __restrict values) {
  const float scale = load_half(block);
  const float offset = load_half(block + 2);
  for (int i = 0; i < kGgufGroupSize; ++i) {
    values[i] = scale * static_cast<float>(five_bit_code(block + 4, i)) + offset;
  }
}

// | Q4_K's 16 bytes of scales | 32 bytes of fifth bits, a bit for each group | Q4_K's nibbles |
void decode_q5_k(const uint8_t* __restrict block, float* __restrict values) {
  for (int group = 0; group < kGroupsPerKBlock; ++group, values += kGgufGroupSize) {
    const auto [scale, offset] = k_block_affine(block, group);
    const uint8_t* low = block + 48 + int64_t{group / 2} * kGgufGroupSize;
    for (int i = 0; i < kGgufGroupSize; ++i) {
      const int code = static_cast<int>(nibble(low[i], group % 2)) | (block[16 + i] >> group & 1)
                                                                         << 4;
      values[i] = scale * static_cast<float>(code) + offset;
    }
  }
}

// | 128 bytes of nibbles | 64 of top bit pairs | a signed scale for every 16 values | d |
// Each half of the block folds its 128 values twice into the nibbles and four times into the pairs.
void decode_q6_k(const uint8_t* __restrict block, float* __restrict values) {
  constexpr int kRun = 16;
  const float unit = load_half(block + 208);
  for (int first = 0; first < kQ6K.num_values; first += kRun) {
    const float scale = unit * static_cast<float>(static_cast<int8_t>(block[192 + first / kRun]));
    const int half = first / 128;
    const int place = first % 128;
    const uint8_t* low = block + (half * 64 + place % 64);
    const uint8_t* high = block + (128 + half * 32 + place % 32);
    for (int i = 0; i < kRun; ++i) {
      const int code =
          static_cast<int>(nibble(low[i], place / 64)) | (high[i] >> (place / 32 * 2) & 3) << 4;
      values[first + i] = scale * static_cast<float>(code - 32);
    }
  }
}

Decoder decoder_of(const BlockType& type) {
  if (type == kQ50) return decode_q5_0;
  if (type == kQ51) return decode_q5_1;
  if (type == kQ80) return decode_q8_0;
  return type == kQ5K ? decode_q5_k : decode_q6_k;
}

}  // namespace

Status dequantize_gguf(const Tensor& blocks, int32_t type_id, const Tensor& dense) {
  constexpr const char* kOp = "gguf_dequantize";
  BlockType type{};
  ONCHIP_TRY(find_block_type(kOp, type_id, {kQ50, kQ51, kQ80, kQ5K, kQ6K}, type));
  ONCHIP_TRY(check_host_array({kOp, "out", dense}, {DType::kFloat32}, 2));
  ONCHIP_TRY(check_blocks(kOp, blocks, type, dense.shape[0], dense.shape[1]));
  ONCHIP_TRY(check_apart({kOp, "out", dense}, {kOp, "blocks", blocks}));
  const Decoder decode = decoder_of(type);
  const int64_t count = dense.shape[0] * dense.shape[1] / type.num_values;
  parallel_for(count, type.num_values, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      decode(blocks.as<uint8_t>() + i * type.num_bytes, dense.as<float>() + i * type.num_values);
    }
  });
  return Status::ok();
}

}  // namespace onchip::formats
