// Groups of any length, cut into the equal runs that kernels are compiled for.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "core/packed_weight.h"

namespace onchip::cuda {

inline constexpr std::array kRunLengths = {128, 64, 32, 16};

// Positions [position, position + count) of one group fill the run's first slots.
struct Run {
  int32_t group;
  int32_t position;
  int32_t count;
};

std::vector<Run> runs_of(std::span<const int32_t> group_starts, int run_length);

// The smallest packing that leaves x in place or, if there is none, the smallest of all.
Packing choose_packing(const WeightSpec& spec, std::span<const int32_t> group_starts);

}  // namespace onchip::cuda
