// A plain weight as the blocks of kernels/linear_job.h.
#pragma once

#include <cstdint>
#include <vector>

#include "core/plain_weight.h"
#include "tenstorrent/tiles.h"

namespace onchip::tenstorrent {

// K is cut into slots: each group is padded to whole runs, and the whole to blocks.
class Blocks {
 public:
  explicit Blocks(const PlainWeight& w);

  [[nodiscard]] int64_t num_slots() const { return std::ssize(positions_); }
  [[nodiscard]] int32_t num_blocks() const;
  [[nodiscard]] int32_t runs_per_block() const;
  // Of x, for each slot.
  [[nodiscard]] Columns inputs() const;

  // Those of the first 32 outputs, then of the next.
  [[nodiscard]] std::vector<uint8_t> make() const;

 private:
  void fill_block(int64_t block, int64_t output, uint32_t* words) const;

  PlainWeight w_;
  int32_t run_length_;
  std::vector<int32_t> positions_;  // of each slot
  std::vector<int32_t> groups_;     // of each run that has one
};

}  // namespace onchip::tenstorrent
