#include "cuda/layout/pack.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/parallel.h"
#include "cuda/layout/packed_layout.h"
#include "cuda/layout/runs.h"

namespace onchip::cuda {
namespace {

using Words = std::array<uint32_t, 4>;

// Each of the two shuffles below is its own inverse.
void swap_bits(uint32_t& high, uint32_t& low, int shift, uint32_t mask) {
  const uint32_t difference = ((high >> shift) ^ low) & mask;
  high ^= difference << shift;
  low ^= difference;
}

// {row 0, row 1} x {slots 0-7, 8-15}  <->  {even, odd slots} x {0-7, 8-15}, both rows to a byte.
void pair_rows(Words& words) {
  swap_bits(words[0], words[2], 4, 0x0f0f0f0f);
  swap_bits(words[1], words[3], 4, 0x0f0f0f0f);
}

// Byte t of each word  <->  the word of lane t of the quad.
void transpose_bytes(Words& words) {
  swap_bits(words[0], words[1], 8, 0x00ff00ff);
  swap_bits(words[2], words[3], 8, 0x00ff00ff);
  swap_bits(words[0], words[2], 16, 0x0000ffff);
  swap_bits(words[1], words[3], 16, 0x0000ffff);
}

// One step of one tile in the plain form's order: [slots 0-7, 8-15][row].
using Step = std::array<std::array<uint32_t, kTileRows>, 2>;

void write_fragments(const Step& codes, int step, uint32_t* record) {
  for (int row = 0; row < kTileRows; row += 2) {
    Words words = {codes[0][row], codes[1][row], codes[0][row + 1], codes[1][row + 1]};
    pair_rows(words);
    transpose_bytes(words);
    for (int t = 0; t < 4; ++t) record[code_word(step, code_lane(row, 2 * t))] = words[t];
  }
}

Step read_fragments(int step, const uint32_t* record) {
  Step codes;
  for (int row = 0; row < kTileRows; row += 2) {
    Words words;
    for (int t = 0; t < 4; ++t) words[t] = record[code_word(step, code_lane(row, 2 * t))];
    transpose_bytes(words);
    pair_rows(words);
    for (int i = 0; i < 4; ++i) codes[i % 2][row + i / 2] = words[i];
  }
  return codes;
}

// Up to 8 positions of a run, which may straddle two words of the plain form.
struct CodeSpan {
  uint32_t* low = nullptr;
  uint32_t* high = nullptr;  // null unless they straddle
  int shift = 0;
  uint32_t mask = 0;

  CodeSpan(const PlainWeight& plain, const Run& run, int first_slot, int64_t first_row) {
    const int count = std::min(run.count - first_slot, kNibblesPerWord);
    if (count <= 0) return;
    const int position = run.position + first_slot;
    low = plain.codes(position / kNibblesPerWord) + first_row;
    if (position % kNibblesPerWord + count > kNibblesPerWord) high = low + plain.spec().n;
    shift = 4 * (position % kNibblesPerWord);
    mask = low_nibbles(count);
  }

  void read(std::span<uint32_t> rows) const {
    if (low == nullptr) return;
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = (low[i] >> shift) & mask;
    if (high == nullptr) return;
    for (size_t i = 0; i < rows.size(); ++i) rows[i] |= (high[i] << (32 - shift)) & mask;
  }

  void merge(std::span<const uint32_t> rows) const {
    if (low == nullptr) return;
    for (size_t i = 0; i < rows.size(); ++i) low[i] |= rows[i] << shift;
    if (high == nullptr) return;
    for (size_t i = 0; i < rows.size(); ++i) high[i] |= rows[i] >> (32 - shift);
  }
};

// One run of one tile, and where it lies in the image.
struct Piece {
  Run run;
  int64_t first_row;
  size_t num_rows;
  int first_step;
  int num_steps;
  int64_t codes, scales, zeros;  // byte offsets
};

// Threads take ranges of tiles, so no two touch one word of either form.
template <class Visit>
void for_each_piece(const WeightSpec& spec, const PackedLayout& layout, std::span<const Run> runs,
                    const Visit& visit) {
  const int runs_per_unit = kUnitSlots / layout.run_length;
  const int num_steps = layout.run_length / kStepSlots;
  parallel_for(layout.num_tiles, 2 * spec.k, [&](int64_t begin, int64_t end) {
    for (int64_t index = 0; index < std::ssize(runs); ++index) {
      const int64_t unit = index / runs_per_unit;
      const int64_t in_unit = index % runs_per_unit;
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t record = layout.record_offset(unit, tile);
        const int64_t num_rows = std::min<int64_t>(kTileRows, spec.n - tile * kTileRows);
        visit(Piece{.run = runs[index],
                    .first_row = tile * kTileRows,
                    .num_rows = static_cast<size_t>(num_rows),
                    .first_step = static_cast<int>(in_unit * num_steps),
                    .num_steps = num_steps,
                    .codes = record,
                    .scales = record + kCodeBytes + in_unit * layout.run_scale_bytes,
                    .zeros = record + layout.zeros_offset + in_unit * kRunZeroBytes});
      }
    }
  });
}

// Calls copy(plain bytes, image offset) for the piece's scales and zero points.
template <class Copy>
void for_each_table(const PlainWeight& plain, const Piece& piece, const Copy& copy) {
  const int scale_bytes = size_of(plain.spec().scale_dtype);
  copy(std::span(plain.scales(piece.run.group) + piece.first_row * scale_bytes,
                 piece.num_rows * scale_bytes),
       piece.scales);
  if (plain.spec().shift != Shift::kZeroPoints) return;
  auto* zeros = reinterpret_cast<std::byte*>(plain.zeros(piece.run.group));
  copy(std::span(zeros + piece.first_row / 2, ceil_div(piece.num_rows, 2)), piece.zeros);
}

void write_map(const PlainWeight& plain, std::span<const Run> runs, int run_length, int32_t* map) {
  int32_t first_slot = 0;
  for (const Run& run : runs) {
    for (int i = 0; i < run.count; ++i) {
      const int position = run.position + i;
      map[plain.spec().permuted ? plain.order()[position] : position] = first_slot + i;
    }
    first_slot += run_length;
  }
}

}  // namespace

void pack_image(const PlainWeight& plain, const Packing& packing, std::byte* image) {
  const PackedLayout layout = layout_of(plain.spec(), packing);
  const std::vector<Run> runs = runs_of(plain.group_starts(), packing.run_length);
  std::ranges::copy(std::as_bytes(plain.group_starts()), image + layout.starts_offset);
  if (packing.mapped) {
    write_map(plain, runs, packing.run_length,
              reinterpret_cast<int32_t*>(image + layout.map_offset));
  }
  for_each_piece(plain.spec(), layout, runs, [&](const Piece& piece) {
    for (int step = 0; step < piece.num_steps; ++step) {
      Step codes{};
      for (int half = 0; half < 2; ++half) {
        CodeSpan(plain, piece.run, step * kStepSlots + half * kNibblesPerWord, piece.first_row)
            .read({codes[half].data(), piece.num_rows});
      }
      write_fragments(codes, piece.first_step + step,
                      reinterpret_cast<uint32_t*>(image + piece.codes));
    }
    for_each_table(plain, piece, [&](std::span<std::byte> table, int64_t offset) {
      std::ranges::copy(table, image + offset);
    });
  });
}

PlainWeight unpack_image(const WeightSpec& spec, const Packing& packing, const std::byte* image) {
  const PackedLayout layout = layout_of(spec, packing);
  PlainWeight plain(spec);
  std::memcpy(plain.group_starts().data(), image + layout.starts_offset,
              plain.group_starts().size_bytes());
  const std::vector<Run> runs = runs_of(plain.group_starts(), packing.run_length);
  const auto* map = reinterpret_cast<const int32_t*>(image + layout.map_offset);
  for (int32_t input = 0; input < std::ssize(plain.order()); ++input) {
    const Run& run = runs[map[input] / packing.run_length];
    plain.order()[run.position + map[input] % packing.run_length] = input;
  }
  for_each_piece(spec, layout, runs, [&](const Piece& piece) {
    for (int step = 0; step < piece.num_steps; ++step) {
      const Step codes = read_fragments(piece.first_step + step,
                                        reinterpret_cast<const uint32_t*>(image + piece.codes));
      for (int half = 0; half < 2; ++half) {
        CodeSpan(plain, piece.run, step * kStepSlots + half * kNibblesPerWord, piece.first_row)
            .merge({codes[half].data(), piece.num_rows});
      }
    }
    for_each_table(plain, piece, [&](std::span<std::byte> table, int64_t offset) {
      std::copy_n(image + offset, table.size(), table.begin());
    });
  });
  return plain;
}

}  // namespace onchip::cuda
