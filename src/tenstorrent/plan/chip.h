// What the planner needs to know of a chip.
#pragma once

#include <cstdint>

namespace onchip::tenstorrent {

struct Chip {
  int32_t cols = 0;  // of the grid of Tensix cores
  int32_t rows = 0;
  int64_t l1_bytes = 0;  // of each core, less what the firmware takes
};

// As TT-Metalium 0.59 reports them on the simulator.
inline constexpr Chip kWormhole{.cols = 8, .rows = 8, .l1_bytes = 1'401'888};
inline constexpr Chip kBlackhole{.cols = 13, .rows = 10, .l1_bytes = 1'474'560};
// The chip of arXiv 2407.13885, with 1 MiB a core and Wormhole's firmware. It can only be planned.
inline constexpr Chip kGrayskull{
    .cols = 12, .rows = 10, .l1_bytes = (1 << 20) - (1'499'136 - kWormhole.l1_bytes)};

}  // namespace onchip::tenstorrent
