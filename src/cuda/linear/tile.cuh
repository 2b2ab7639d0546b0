// Everything about the kernel that is fixed at compile time.
#pragma once

#include "cuda/plan/linear_plan.h"

namespace onchip::cuda {

template <class ElementType, int kTokens, int kRows, int kRun, bool kZeros, bool kStreams,
          bool kHasNorm>
struct Tile {
  using Element = ElementType;
  static constexpr int kTokenTiles = kTokens;
  static constexpr int kRowTiles = kRows;
  static constexpr int kMaxThreads = WarpTile{kTokens, kRows}.max_warps() * kWarpSize;
  static constexpr int kRunSteps = kRun / kStepSlots;
  static constexpr bool kHasZeros = kZeros;
  static constexpr bool kStreamsX = kStreams;
  static constexpr bool kNorms = kHasNorm;
  // Unrolled over a whole unit of short runs, the largest tile would spill.
  static constexpr int kUnrolledSteps = kTokens * kRows < 4 || kRun == kUnitSlots ? kUnitSteps : 4;

  using Sums = float4[kRowTiles][kTokenTiles];
};

}  // namespace onchip::cuda
