#include "tenstorrent/blocks.h"

#include <bit>

#include "core/parallel.h"
#include "tenstorrent/kernels/linear_job.h"

namespace onchip::tenstorrent {
namespace {

int64_t count_slots(const PlainWeight& w, int32_t run_length) {
  const auto starts = w.group_starts();
  int64_t count = 0;
  for (size_t group = 0; group + 1 < starts.size(); ++group) {
    count += round_up(starts[group + 1] - starts[group], run_length);
  }
  return round_up(count, kBlockSlots);
}

// The longest that costs no block more than the shortest does.
int32_t choose_run_length(const PlainWeight& w) {
  int32_t run_length = kBlockSlots;
  while (count_slots(w, run_length) > count_slots(w, kTileSide)) run_length /= 2;
  return run_length;
}

// Where a query or an output lies in the first of two statistics, in words; see registers.h.
int64_t index_in_statistic(int64_t column) {
  const int64_t set = column / kFaceSide * 2 + column % 2;
  return set * kFaceSide + column % kFaceSide / 2 * 2;
}

}  // namespace

Blocks::Blocks(const PlainWeight& w) : w_(w), run_length_(choose_run_length(w)) {
  const auto starts = w.group_starts();
  for (int32_t group = 0; group < w.spec().num_groups; ++group) {
    for (int32_t at = starts[group]; at < starts[group + 1]; ++at) positions_.push_back(at);
    positions_.resize(round_up(num_slots(), run_length_), kPadding);
    groups_.resize(num_slots() / run_length_, group);
  }
  positions_.resize(round_up(num_slots(), kBlockSlots), kPadding);
}

int32_t Blocks::num_blocks() const { return static_cast<int32_t>(num_slots() / kBlockSlots); }

int32_t Blocks::runs_per_block() const { return kBlockSlots / run_length_; }

Columns Blocks::inputs() const {
  Columns columns = positions_;
  for (int32_t& column : columns) {
    if (column != kPadding && w_.spec().permuted) column = w_.order()[column];
  }
  return columns;
}

void Blocks::fill_block(int64_t block, int64_t output, uint32_t* words) const {
  const int64_t column = output % kTileSide;
  for (int64_t slot = 0; slot < kBlockSlots; ++slot) {
    const int32_t position = positions_[block * kBlockSlots + slot];
    if (position == kPadding) continue;
    const uint32_t code =
        nibble(w_.codes(position / kNibblesPerWord)[output], position % kNibblesPerWord);
    words[index_in_tile(slot % kFaceSide, column)] |= code << (slot / kFaceSide * 4);
  }
  for (int32_t run = 0; run < runs_per_block(); ++run) {
    const int64_t run_in_row = block * runs_per_block() + run;
    if (run_in_row >= std::ssize(groups_)) break;
    const int32_t group = groups_[run_in_row];
    const double scale = load_real(w_.scales(group), w_.spec().scale_dtype, output);
    const double offset = w_.offset(group, output) - scale * w_.zero(group, output);
    uint32_t* pair = words + block_bytes(run) / 4 + index_in_statistic(column);
    pair[0] = std::bit_cast<uint32_t>(static_cast<float>(scale));
    pair[1] = std::bit_cast<uint32_t>(static_cast<float>(offset));
  }
}

std::vector<uint8_t> Blocks::make() const {
  const int64_t n = w_.spec().n;
  const int64_t count = ceil_div(n, kTileSide) * num_blocks();
  const int64_t num_bytes = block_bytes(runs_per_block());
  std::vector<uint8_t> bytes(count * num_bytes);
  parallel_for(count, int64_t{kBlockSlots} * kTileSide, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t first = index / num_blocks() * kTileSide;
      auto* words = reinterpret_cast<uint32_t*>(&bytes[index * num_bytes]);
      for (int64_t output = first; output < std::min(first + kTileSide, n); ++output) {
        fill_block(index % num_blocks(), output, words);
      }
    }
  });
  return bytes;
}

}  // namespace onchip::tenstorrent
