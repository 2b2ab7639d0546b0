// Constants of the portable linear kernel, chosen on an H100 SXM.
#pragma once

namespace onchip::cuda::tuning {

// Blocks of tokens that take each column of weights together.
inline constexpr int kPortableBandBlocks = 8;

// The terms of its cost model, in microseconds: a least-squares fit to the times of its candidate
// plans, weighted towards each shape's faster ones.
namespace portable_cost {
inline constexpr double kLaunch = 0.3;
inline constexpr double kWarp = 0.054;
inline constexpr double kFill = 0.24;
inline constexpr double kStore = 0.34;

inline constexpr double kTurn = 0.046;
inline constexpr double kRowTile = 0.045;
inline constexpr double kRun = 0.017;
inline constexpr double kFragment = 0.028;
inline constexpr double kFragmentRun = 0.00062;
inline constexpr double kTurnLatency = 0.19;
inline constexpr double kSync = 0.2;
inline constexpr double kFetch = 0.51;
inline constexpr double kByte = 1.1e-05;

inline constexpr double kReorder = 1.2;
inline constexpr double kReorderUnit = 0.025;
inline constexpr double kWindow = 0.62;
inline constexpr double kScatterUnit = 0.0051;
inline constexpr double kScatterLatency = 0.065;
}  // namespace portable_cost

}  // namespace onchip::cuda::tuning
