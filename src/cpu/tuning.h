// Sizes that cut softmax and attention into tasks. They were chosen by timing on a Zen 5 core,
// which has 48 KB of L1, 1 MB of L2 and a share of 32 MB of L3.
#pragma once

#include <cstdint>

namespace onchip::cpu::tuning {

// An output this large would leave the cache before anyone reads it, so its stores go around.
inline constexpr int64_t kStreamedBytes = int64_t{32} << 20;

// Narrow rows go together until they have this many scores, and fetch this far ahead.
inline constexpr int64_t kBlockScores = 1024;
// A wider row is cut into segments, so that several threads can share it.
inline constexpr int64_t kMaxWholeRow = 32768;
inline constexpr int64_t kRowSegment = 2048;
// With fewer, threads share the segments of each strip of rows.
inline constexpr int64_t kStripsPerThread = 4;
// Weights that may wait for their row's sum. More are computed twice, which costs less than fresh
// memory does.
inline constexpr int64_t kMaxWaitingWeights = int64_t{1} << 22;

// Where adjacent elements belong to different rows: how many go together, and their segments.
inline constexpr int64_t kInterleavedRows = 128;
inline constexpr int64_t kInterleavedSegment = 256;

// Probabilities read the keys in place for a head with no more queries, or keys, than these. They
// were chosen on a Zen 1 core.
inline constexpr int64_t kMostProbsQueriesInPlace = 4;
inline constexpr int64_t kMostProbsKeysInPlace = 8;

// Attention, where a line is one query of one head. A key head with no more lines than this reads
// its keys in place.
inline constexpr int64_t kMostLinesInPlace = 32;
// A block turns each chunk of keys into panels once for all its lines.
inline constexpr int64_t kFewestBlockLines = 96;
inline constexpr int64_t kMostBlockLines = 768;
// A key head that makes only one block is cut into parts of this many keys.
inline constexpr int64_t kPartKeys = 1024;
inline constexpr int64_t kPartsOfEachHead = 8;  // before the next head has its turn

}  // namespace onchip::cpu::tuning
