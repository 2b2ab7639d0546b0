#include <gtest/gtest.h>

#include <cstring>
#include <set>

#include "cuda/layout/pack.h"
#include "cuda/layout/packed_layout.h"
#include "cuda/layout/runs.h"
#include "reference/reference.h"
#include "support/weights.h"

namespace onchip::testing {
namespace {

using namespace cuda;

HostMatrix dense_of(const PlainWeight& w) {
  HostMatrix dense{DType::kFloat64, w.spec().n, w.spec().k};
  reference::dequantize(w, dense.view());
  return dense;
}

Packing packing_of(const PlainWeight& w) { return choose_packing(w.spec(), w.group_starts()); }

// One weight, read from the image by the index maps alone, as a kernel would.
double weight_in(const std::byte* image, const WeightSpec& spec, const Packing& packing, int row,
                 int input) {
  const PackedLayout layout = layout_of(spec, packing);
  const auto* map = reinterpret_cast<const int32_t*>(image + layout.map_offset);
  const int slot = packing.mapped ? map[input] : input;
  const std::byte* record = image + layout.record_offset(slot / kUnitSlots, row / kTileRows);
  const int64_t run = slot % kUnitSlots / packing.run_length;
  row %= kTileRows;
  const auto* words = reinterpret_cast<const uint32_t*>(record);
  const double code = nibble(words[code_word(slot % kUnitSlots / kStepSlots, code_lane(row, slot))],
                             code_nibble(row, slot));
  const double zero =
      spec.shift == Shift::kSymmetric
          ? kSymmetricZero
          : nibble(words[(layout.zeros_offset + run * kRunZeroBytes) / 4 + row / 8], row % 8);
  return load_real(record + kCodeBytes + run * layout.run_scale_bytes, spec.scale_dtype, row) *
         (code - zero);
}

TEST(Layout, CodesOfARecordAreABijection) {
  std::set<int> nibbles;
  for (int row = 0; row < kTileRows; ++row) {
    for (int slot = 0; slot < kUnitSlots; ++slot) {
      nibbles.insert(8 * code_word(slot / kStepSlots, code_lane(row, slot)) +
                     code_nibble(row, slot));
    }
  }
  EXPECT_EQ(nibbles.size(), 2 * kCodeBytes);
  EXPECT_EQ(*nibbles.rbegin(), 2 * kCodeBytes - 1);
}

TEST(Layout, AnyWeightPacksByTheMapsAndUnpacksWhole) {
  std::mt19937 random(1);
  const auto pick = [&](int count) { return static_cast<int>(random() % count); };
  for (int trial = 0; trial < 200; ++trial) {
    const WeightCase weight{1 + pick(700),
                            1 + pick(50),
                            std::array{0, 5, 16, 32, 48, 64, 128, 512}[pick(8)],
                            static_cast<Shift>(pick(2)),
                            pick(2) == 0,
                            static_cast<DType>(pick(3))};
    SCOPED_TRACE(concat(weight));
    const PlainWeight plain = random_weight(weight, trial);
    const Packing packing = packing_of(plain);
    std::vector<std::byte> image(layout_of(plain.spec(), packing).num_bytes);
    pack_image(plain, packing, image.data());

    const HostMatrix dense = dense_of(plain);
    for (int row = 0; row < weight.n; ++row) {
      for (int input = 0; input < weight.k; ++input) {
        ASSERT_EQ(weight_in(image.data(), plain.spec(), packing, row, input),
                  dense[row * weight.k + input]);
      }
    }
    const PlainWeight unpacked = unpack_image(plain.spec(), packing, image.data());
    EXPECT_TRUE(std::ranges::equal(unpacked.group_starts(), plain.group_starts()));
    EXPECT_TRUE(std::ranges::equal(unpacked.order(), plain.order()));
    EXPECT_EQ(dense_of(unpacked).bytes, dense.bytes);
  }
}

TEST(Layout, RunsAreAsLongAsTheGroupsAllowWithoutMovingX) {
  for (const auto& [group_size, run_length] :
       {std::pair{16, 16}, {32, 32}, {48, 16}, {96, 32}, {128, 128}, {256, 128}, {1000, 128}}) {
    const Packing packing = packing_of(random_weight({1000, 16, group_size}));
    EXPECT_EQ(packing.run_length, run_length);
    EXPECT_FALSE(packing.mapped);
  }
  const std::array<int32_t, 4> short_first_group = {0, 32, 160, 224};
  EXPECT_EQ(choose_packing({.n = 16, .k = 224, .num_groups = 3}, short_first_group),
            (Packing{.run_length = 32, .num_slots = 224, .mapped = false}));
}

TEST(PlainForm, HoldsRealOffsetsAndFp32Scales) {
  const PlainWeight w =
      formats::grouped_weight(1, {{0, 1, 3}, {2, 0, 1}}, DType::kFloat32, Shift::kRealOffsets);
  *w.codes(0) = 0xc35;
  store_real(w.scales(0), DType::kFloat32, 0, 0.5);
  store_real(w.scales(1), DType::kFloat32, 0, 1 + 0x1p-20);
  *w.offsets(0) = -1.25F;
  *w.offsets(1) = 0.75F;
  const HostMatrix dense = dense_of(w);
  EXPECT_EQ(dense[2], 1.25);
  EXPECT_EQ(dense[0], 3 * (1 + 0x1p-20) + 0.75);
  EXPECT_EQ(dense[1], 12 * (1 + 0x1p-20) + 0.75);
}

}  // namespace
}  // namespace onchip::testing
