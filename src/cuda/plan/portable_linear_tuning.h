// Constants of the portable linear kernel, chosen on an H100 SXM.
#pragma once

namespace onchip::cuda::tuning {

// Blocks of tokens that take each column of weights together.
inline constexpr int kPortableBandBlocks = 8;

// The terms of its cost model, in microseconds: a least-squares fit to the times of its candidate
// plans, weighted towards each shape's faster ones.
namespace portable_cost {
inline constexpr double kLaunch = 0.21;
inline constexpr double kWarp = 0.058;
inline constexpr double kFill = 0.29;
inline constexpr double kStore = 0.35;

inline constexpr double kTurn = 0.049;
inline constexpr double kRowTile = 0.045;
inline constexpr double kRun = 0.016;
inline constexpr double kFragment = 0.028;
inline constexpr double kFragmentRun = 0.0012;
inline constexpr double kTurnLatency = 0.18;
inline constexpr double kSync = 0.19;
inline constexpr double kFetch = 0.51;
inline constexpr double kByte = 9e-06;

inline constexpr double kReorder = 1.4;
inline constexpr double kReorderUnit = 0.02;
inline constexpr double kWindow = 0.64;
inline constexpr double kScatterUnit = 0.0039;
inline constexpr double kScatterLatency = 0.075;
}  // namespace portable_cost

}  // namespace onchip::cuda::tuning
