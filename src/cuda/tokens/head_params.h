// The argument of the output head's kernel, and the sizes that it shares with its launcher.
#pragma once

#include "cuda/layout/hardware.h"
#include "cuda/layout/operands.h"

namespace onchip::cuda::head {

inline constexpr int kWarps = 16;
inline constexpr int kThreads = kWarps * kWarpSize;

// A product takes a group of tokens and a tile of w's rows; a load takes a piece of that tile.
inline constexpr int kGroupTokens = 8;
inline constexpr int kTileRows = 8;
inline constexpr int kPieceCols = 32;

// A warp takes a band of rows at a time, and has all the loads of a step in flight at once.
inline constexpr int kBandTiles = 2;
inline constexpr int kBandRows = kBandTiles * kTileRows;
inline constexpr int kStepPieces = 8;
inline constexpr int kStepCols = kStepPieces * kPieceCols;

// Of each row of a warp's first band: enough to keep memory busy while x is staged.
inline constexpr int kPrefetchCols = 256;

// One pass over w serves this many groups.
inline constexpr int kMaxGroups = 4;
inline constexpr int kMaxTokens = kMaxGroups * kGroupTokens;

// Loads in flight wait in L1, which has what shared memory leaves.
inline constexpr int kMaxSharedBytes = 131 << 10;

// Of a token, or of a warp's part of it.
struct Magnitude {
  double squares;
  float peak;
};

// The terms of the tokens follow it in shared memory.
struct alignas(kVectorBytes) Header {
  Magnitude parts[kMaxTokens];
  float scales[kMaxTokens];   // from x * norm to its terms
  float factors[kMaxTokens];  // from the sums to the logits
};

// Two 16-bit terms for each column. The padding puts adjacent tokens in different banks.
inline constexpr int kColBytes = 4;
inline constexpr int kPaddingBytes = 64;
constexpr int token_bytes(int cols) { return cols * kColBytes + kPaddingBytes; }

struct Params {
  DeviceMatrix<const char> x;
  DeviceMatrix<const char> w;
  DeviceNorm norm;
  DeviceMatrix<float> logits;
  int64_t n;
  int k;
  int num_tokens;
  int chunk_cols;  // of x in shared memory, in whole steps
};

}  // namespace onchip::cuda::head
