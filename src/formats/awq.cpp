#include "formats/awq.h"

#include <array>
#include <vector>

#include "core/parallel.h"
#include "formats/group_tables.h"

namespace onchip::formats {
namespace {

constexpr const char* kOp = "from_awq";

// Output j of a word is in this nibble.
constexpr std::array<int, kNibblesPerWord> kNibbleOfOutput = {0, 4, 1, 5, 2, 6, 3, 7};

uint32_t in_output_order(uint32_t word) {
  uint32_t ordered = 0;
  for (int j = 0; j < kNibblesPerWord; ++j) ordered |= nibble(word, kNibbleOfOutput[j]) << (4 * j);
  return ordered;
}

using NibbleSquare = std::array<uint32_t, kNibblesPerWord>;

// Swaps the off-diagonal quarters of every square of side 2 * kSide.
template <int kSide>
void swap_quarters(NibbleSquare& words, uint32_t low_columns) {
  for (int i = 0; i < kNibblesPerWord; ++i) {
    if ((i & kSide) != 0) continue;
    const uint32_t difference = ((words[i] >> (4 * kSide)) ^ words[i + kSide]) & low_columns;
    words[i] ^= difference << (4 * kSide);
    words[i + kSide] ^= difference;
  }
}

void transpose(NibbleSquare& words) {
  swap_quarters<4>(words, 0x0000ffff);
  swap_quarters<2>(words, 0x00ff00ff);
  swap_quarters<1>(words, 0x0f0f0f0f);
}

void transpose_codes(const uint32_t* qweight, const PlainWeight& weight) {
  const int64_t k = weight.spec().k;
  const int64_t width = weight.spec().n / kNibblesPerWord;
  parallel_for(ceil_div(k, kNibblesPerWord), weight.spec().n, [&](int64_t begin, int64_t end) {
    for (int64_t word = begin; word < end; ++word) {
      // Nibbles past k are never read, so the last input may stand in for them.
      std::array<const uint32_t*, kNibblesPerWord> inputs{};
      for (int i = 0; i < kNibblesPerWord; ++i) {
        inputs[i] = qweight + std::min(word * kNibblesPerWord + i, k - 1) * width;
      }
      uint32_t* __restrict codes = weight.codes(word);
      for (int64_t column = 0; column < width; ++column, codes += kNibblesPerWord) {
        NibbleSquare square;
        for (int i = 0; i < kNibblesPerWord; ++i) square[i] = inputs[i][column];
        transpose(square);
        for (int j = 0; j < kNibblesPerWord; ++j) codes[j] = square[kNibbleOfOutput[j]];
      }
    }
  });
}

}  // namespace

Status from_awq(const AwqLayer& layer, PlainWeight& weight) {
  ONCHIP_TRY(check_host_array({kOp, "qweight", layer.qweight}, {DType::kInt32}, 2));
  const int64_t k = layer.qweight.shape[0];
  const int64_t n = layer.qweight.shape[1] * kNibblesPerWord;
  ONCHIP_TRY(check_weight_dims(kOp, n, k));
  std::vector<uint32_t> zeros;
  ONCHIP_TRY(read_group_tables(kOp, layer.scales, layer.qzeros, n, zeros));

  // AutoAWQ writes whole groups only.
  const int64_t num_groups = layer.scales.shape[0];
  const bool whole_groups = num_groups > 0 && k % num_groups == 0;
  const int64_t group_size =
      layer.group_size == kInferGroupSize && whole_groups ? k / num_groups : layer.group_size;
  Grouping grouping;
  ONCHIP_TRY(groups_from_size(kOp, k, num_groups, group_size, grouping));

  for (uint32_t& word : zeros) word = in_output_order(word);
  weight = weight_from_tables(grouping, layer.scales, zeros);
  transpose_codes(layer.qweight.as<uint32_t>(), weight);
  return Status::ok();
}

}  // namespace onchip::formats
