// Constants chosen on an H100 SXM, by timing chains of calls with the programs in bench/.
#pragma once

namespace onchip::cuda::tuning {

// Bytes of weights that a block keeps in flight. Filling the ring competes with the running kernel,
// which suffers more if it is still loading too; refilling must saturate memory alone.
inline constexpr int kFillBytesOfShortKernel = 20 << 10;
inline constexpr int kFillBytes = 16 << 10;
inline constexpr int kRefillBytes = 36 << 10;

// Read into L2 past the ring: once when it is full and, in a long kernel, again when x is ready.
inline constexpr int kPrefetchBytes = 16 << 10;

// The share of the peak rate of device memory that reads reach.
inline constexpr double kReadEfficiency = 0.95;

// The next kernel starts this long before memory could have delivered the weights. More tokens make
// a kernel outlast that time by more.
inline constexpr double kReleaseLeadUs = 7.1;
inline constexpr double kReleaseLeadUsPerToken = -0.13;

// From the release until the next kernel's blocks are placed.
inline constexpr double kPlacementUs = 1.2;

// Against the large-batch kernel, a plan that overlaps the next kernel does better than estimated.
inline constexpr double kOverlapCredit = 0.97;

// The terms of cost_model.cpp, in microseconds: a least-squares fit to the output of
// bench/sweep_plans on random shapes, weighted towards each shape's faster plans.
namespace cost {
inline constexpr double kBlock = 1.0;
inline constexpr double kWarp = 0.021;
inline constexpr double kNextRound = 0.39;
inline constexpr double kCrowdedRank = 0.012;
inline constexpr double kBareLaunch = 1.2;
inline constexpr double kRingUs = 4.0;
inline constexpr double kBareFill = 0.35;

inline constexpr double kUnit = 0.03;
inline constexpr double kUnitLatency = 0.12;
inline constexpr double kRowTile = 0.025;
inline constexpr double kTokenTile = 0.03;
inline constexpr double kRun = 0.0063;

inline constexpr double kWeightByte = 2.5e-05;
inline constexpr double kXByte = 8.4e-06;
inline constexpr double kRingRound = 0.42;

inline constexpr double kRowsStart = 0.19;
inline constexpr double kRowsUnit = 0.0069;
inline constexpr double kRowsLatency = 0.059;
inline constexpr double kColumnsUnit = 0.036;
inline constexpr double kColumnsLatency = 0.11;
inline constexpr double kExchangeStart = 0.81;
inline constexpr double kExchangeUnit = 0.046;

inline constexpr double kCluster = 0.026;
inline constexpr double kSendToken = 0.003;
inline constexpr double kFragment = 0.046;
inline constexpr double kFourParts = 0.039;
}  // namespace cost

// The terms of gemm_cost.cpp, fitted likewise.
namespace gemm_cost {
inline constexpr double kReorderStart = 2.5;
inline constexpr double kRingUs = 3.0;
inline constexpr double kStart = 0.48;
inline constexpr double kStartByte = 2e-05;
inline constexpr double kStartOfAll = 0.58;
inline constexpr double kFill = 0.11;
inline constexpr double kRestart = 2.5;
inline constexpr double kMemory = 0.91;

inline constexpr double kUnpack = 0.055;
inline constexpr double kProduct = 0.021;
inline constexpr double kToken = 0.00109;
inline constexpr double kScaleToken = 0.00049;
inline constexpr double kProductLatency = 0.064;
inline constexpr double kCacheByte = 3e-08;

inline constexpr double kPatch = 0.52;
inline constexpr double kStoreFragment = 0.0046;
inline constexpr double kStageFragment = 0.0031;
inline constexpr double kCluster = 0.39;
inline constexpr double kMeeting = 0.47;
inline constexpr double kSendFragment = 0.02;
inline constexpr double kPart = 0.059;
}  // namespace gemm_cost

// Attention, from bench/sweep_scores on an H100 SXM.
inline constexpr double kCacheShare = 0.4;  // of L2, that keys can be expected to stay in
inline constexpr int kItemStartUnits = 6;   // what starting an item costs, in tiles of keys
inline constexpr int kMostRangeRows = 1024;
// Decoding prefetches this share of the cache, or at least what its rings hold. More only competes
// with the kernel ahead, and so does an earlier start.
inline constexpr double kPrefetchedShare = 0.15;
inline constexpr int kReleaseLeadBytes = 128 << 10;
// What a batch with one long sequence counts for, beside one with all long. A choice, not a fit.
inline constexpr double kRaggedWeight = 0.2;

// The terms of decode_cost.cpp, fitted to bench/sweep_scores.
namespace decode_cost {
inline constexpr double kMemoryShare = 0.88;
inline constexpr double kReread = 0.84;
inline constexpr double kUneven = 0.038;        // for clusters that share SMs
inline constexpr double kClusterBytes = 9.6e5;  // that one cluster can load in a microsecond
inline constexpr double kLatency = 1.2;

inline constexpr double kTile = 0.16;
inline constexpr double kProducts = 0.26;
inline constexpr double kMask = 0.21;
inline constexpr double kRowRing = 0.37;
inline constexpr double kBusyWarps = 6.5;

inline constexpr double kItem = 2.7;
inline constexpr double kCell = 0.21;
inline constexpr double kTeam = 0.1;
inline constexpr double kExposedShare = 0.71;  // of those three, when memory sets the time

inline constexpr double kRanges = 4.2;
inline constexpr double kScan = 0.025;
inline constexpr double kInbox = 0.33;
inline constexpr double kCramped = 0.61;  // if the next kernel has no room to start early
}  // namespace decode_cost

// The terms in prefill_plan.cpp, fitted likewise.
namespace prefill_cost {
inline constexpr double kLaunch = 0.29;
inline constexpr double kByte = 3.2e-7;  // of the first round
inline constexpr double kItem = 3.2;
inline constexpr double kTeam = 0.0024;  // for each key, as are the rest for each row too
inline constexpr double kScore = 1.7e-5;
inline constexpr double kProduct = 3.6e-7;
inline constexpr double kMask = 0.00014;
}  // namespace prefill_cost

// In the portable linear kernel: blocks of tokens that take each column of weights together.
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

// The terms of softmax_cost.cpp, fitted likewise to bench/sweep_scores.
namespace softmax_cost {
inline constexpr double kLaunch = 1.8;
inline constexpr double kLastValue = 0.005;
inline constexpr double kPackedShare = 0.94;  // of the SMs, that clusters of small blocks reach

inline constexpr double kBlock = 0.13;
inline constexpr double kValue = 0.0072;
inline constexpr double kMaskedValue = 0.0047;
inline constexpr double kLoneValue = 0.011;
inline constexpr double kSharing = 0.075;
inline constexpr double kAccess = 0.0039;

inline constexpr double kVisitLatency = 0.33;
inline constexpr double kValueLatency = 0.016;
inline constexpr double kSharingLatency = 0.24;
inline constexpr double kClusterLatency = 0.02;
inline constexpr double kPartLatency = 0.037;

inline constexpr double kMemory = 0.83;
inline constexpr double kReread = 0.54;
inline constexpr double kFewBlocks = 0.13;
inline constexpr double kIdleRegisters = 0.33;
}  // namespace softmax_cost

// The terms of probs_cost.cpp, fitted likewise.
namespace probs_cost {
inline constexpr double kLaunch = 1.5;
inline constexpr double kBlock = 0.49;
inline constexpr double kTeam = 0.16;
inline constexpr double kByte = 1.5e-05;
inline constexpr double kKeySwap = 1.5;
inline constexpr double kStraddleTurns = 1.0;
inline constexpr double kRoundDrag = 0.035;
inline constexpr double kDragRounds = 5;
inline constexpr double kClose = 0.92;
inline constexpr double kHiddenShare = 0.35;
inline constexpr double kMemoryShare = 0.78;

struct Item {
  double visit, span, chunk, mask, bare_byte;  // for each product
  double store, unaligned, fold;               // for each span of results
  double exchange, rank, round;
};

// What an item takes of its SM, and how long it takes a team that has the SM to itself.
inline constexpr Item kBusy{0.009, 0.44, 0, 0.97, 0, 0.048, 0.61, 0.12, 0, 0.023, 0};
inline constexpr Item kAlone{0.24, 0.38, 0.22, 2.1, 1.1e-05, 0.064, 0.99, 0.2, 1.1, 0, 1.5};
}  // namespace probs_cost

// The terms in portable_probs_plan.cpp, fitted likewise.
namespace portable_probs_cost {
inline constexpr double kLaunch = 1.3;
inline constexpr double kLockstep = 1.2;  // eight warps that share their barriers, over four

struct Block {
  double start, load;             // for each launch, and each chunk that streams by
  double tile, chunk, mask;       // for each product
  double store, unaligned, rank;  // for each tile of results, and each inbox
};

// What a block takes of its SM, by team, and how long it takes alone, by tile of a warp.
inline constexpr Block kBusy{0.63, 0, 0.16, 0.28, 0.59, 0.11, 0.48, 0.32};
inline constexpr Block kAlone{0.97, 0.6, 0.55, 0.068, 1.9, 0.39, 0.17, 0};
}  // namespace portable_probs_cost

}  // namespace onchip::cuda::tuning
