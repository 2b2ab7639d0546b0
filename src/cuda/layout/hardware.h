// Sizes that the hardware fixes.
#pragma once

namespace onchip::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr int kGroupWarps = 4;  // in a warpgroup, which issues wgmma together
inline constexpr int kGroupThreads = kGroupWarps * kWarpSize;
inline constexpr int kSmSchedulers = 4;
inline constexpr int kSmRegisters = 1 << 16;
inline constexpr int kMaxGridBlocks = 0x7fffffff;
inline constexpr int kBulkCopyAlignment = 16;
inline constexpr int kVectorBytes = 16;  // a thread's widest load

// The copy engine moves 16-bit rows in chunks, with a swizzle that repeats every 8 of them.
inline constexpr int kChunkInputs = 64;
inline constexpr int kChunkBytes = 2 * kChunkInputs;
inline constexpr int kSwizzleBytes = 8 * kChunkBytes;

// Where byte `offset` of row `row` lies in a swizzled stack of chunks.
constexpr int swizzled(int row, int offset) {
  return row * kChunkBytes + (offset ^ (row % 8 * kVectorBytes));
}

}  // namespace onchip::cuda
