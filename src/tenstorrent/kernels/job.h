// What the host tells the kernels, and which part of it each core does. Host and chip compile this.
//
// Scores are cut into tiles of 32 keys by 32 queries, and the tiles of 32 queries make a strip. A
// team of cores takes one head at a time. Its rows take turns at the strips and its columns at the
// key tiles, so that a causal triangle is shared evenly:
//
//   key tile     0   1   2   3   4  ...       a team of 2 rows and 3 columns
//   strip 0     0,0 0,1 0,2 0,0 0,1
//   strip 1     1,0 1,1 1,2 1,0 1,1
//   strip 2     0,0 0,1 0,2 0,0 0,1
//
// A core works on a band of as many strips as its L1 holds, and passes over their keys in batches.
#pragma once

#include <cstdint>

namespace onchip::tenstorrent {

constexpr int32_t kTileSide = 32;
constexpr int32_t kTileBytes = kTileSide * kTileSide * 2;       // bfloat16
constexpr int32_t kWideTileBytes = 2 * kTileBytes;              // float32
constexpr int32_t kStatsBytes = 2 * kTileSide * 4;              // a strip's maxima and sums
constexpr int32_t kMaxGridSide = kWideTileBytes / kStatsBytes;  // so an inbox is one tile

// The eight tile registers hold a batch, its strip's statistics and one more tile.
constexpr int32_t kBatchTiles = 6;
constexpr int32_t kStatsSlot = kBatchTiles;
constexpr int32_t kSpareSlot = kBatchTiles + 1;

// The circular buffers in L1.
enum Ring : uint32_t {
  kQueryRing,
  kKeyRing,
  kInputRing,   // softmax's x
  kWeightRing,  // exponentials, held until the row's sum is known
  kOutputRing,
  kMaskRing,
  kStatsRing,    // each strip's statistics, from one batch to the next
  kHistoryRing,  // the maxima that each held batch was weighed against
  kOutboxRing,
  kInboxRing,
  kNumRings
};

// The order above puts them last.
constexpr bool is_float32(uint32_t ring) { return ring >= kMaskRing; }

// The buffers in DRAM.
enum Operand : uint32_t {
  kRowOperand,  // q, or softmax's x
  kKeyOperand,
  kMaskOperand,
  kOutput,
  kNumOperands
};

enum Semaphore : uint32_t {
  kQueriesWanted,
  kQueriesSent,
  kKeysWanted,
  kKeysSent,
  kOutboxFull,
  kOutboxRead,
  kNumSemaphores
};

// The planner's result.
struct Split {
  int32_t num_heads;
  int32_t heads_per_key_head;
  int32_t num_strips;
  int32_t num_key_tiles;
  int32_t dim_tiles;  // 0 for softmax, whose scores are read
  int32_t team_rows;
  int32_t team_cols;
  int32_t teams_across;
  int32_t teams_down;
  int32_t band_strips;
  int32_t holds;  // whether exponentials stay in L1; if not, the scores are made twice
};

struct Job {
  Split split;
  // Scores.
  int32_t num_keys;
  int32_t first_begin;  // query i sees the keys from first_begin + i up to first_end + i
  int32_t first_end;
  int32_t num_masks;  // 0 for none
  int32_t heads_per_mask;
  uint32_t scale;    // these three are the bits of floats
  uint32_t softcap;  // 0 for none
  uint32_t inverse_softcap;
  // linear.
  int32_t num_output_tiles;  // across N
  int32_t runs_per_block;
  // NOLINTBEGIN(modernize-avoid-c-arrays): the chip's compiler reads this too
  uint32_t noc_x[kMaxGridSide];  // of each column of the grid
  uint32_t noc_y[kMaxGridSide];
  // NOLINTEND(modernize-avoid-c-arrays)
};

// A kernel's arguments, as the runner lays them out.
struct Arguments {
  int32_t x;
  int32_t y;
  uint32_t addresses[kNumOperands];  // NOLINT(modernize-avoid-c-arrays)
  Job job;
};

struct Range {
  int32_t begin;
  int32_t end;

  [[nodiscard]] constexpr int32_t size() const { return end - begin; }
  [[nodiscard]] constexpr int32_t clamp(int32_t value) const {
    if (value < begin) return begin;
    return value < end ? value : end;
  }
};

// Here and in batches, ranges count the core's own strips and key tiles.
struct QueryBand {
  int32_t head;
  Range strips;  // empty if only other rows of the team have strips left
};

class Core {
 public:
  constexpr Core(const Job& job, int32_t x, int32_t y)
      : job(job),
        split(job.split),
        row(y % split.team_rows),
        col(x % split.team_cols),
        team_(y / split.team_rows * split.teams_across + x / split.team_cols),
        num_strips_(turns(split.num_strips, row, split.team_rows)),
        num_tiles_(turns(split.num_key_tiles, col, split.team_cols)) {}

  // Every core of a team sees the same number of bands, since they share multicasts.
  template <class Visit>
  constexpr void for_each_band(Visit visit) const {
    const int32_t most_strips = turns(split.num_strips, 0, split.team_rows);
    const int32_t num_teams = split.teams_across * split.teams_down;
    for (int32_t head = team_; head < split.num_heads; head += num_teams) {
      for (int32_t first = 0; first < most_strips; first += split.band_strips) {
        visit(QueryBand{head, {first, Range{first, num_strips_}.clamp(first + split.band_strips)}});
      }
    }
  }

  template <class Visit>
  constexpr void for_each_batch(Visit visit) const {
    for (int32_t first = 0; first < num_tiles_; first += kBatchTiles) {
      visit(Range{first, Range{first, num_tiles_}.clamp(first + kBatchTiles)});
    }
  }

  [[nodiscard]] constexpr bool is_last(Range batch) const { return batch.end == num_tiles_; }
  [[nodiscard]] constexpr int32_t strip_in_head(int32_t strip) const {
    return row + strip * split.team_rows;
  }
  [[nodiscard]] constexpr int32_t tile_in_strip(int32_t tile) const {
    return col + tile * split.team_cols;
  }

  // Where a tile of x, of a mask or of the output lies in its buffer.
  [[nodiscard]] constexpr int32_t page_of(int32_t head, int32_t strip, int32_t tile) const {
    return (head * split.num_strips + strip_in_head(strip)) * split.num_key_tiles +
           tile_in_strip(tile);
  }

  // The tiles of a batch in which some query of the strip sees a key.
  [[nodiscard]] constexpr Range visible(int32_t strip, Range batch) const {
    const int32_t query = strip_in_head(strip) * kTileSide;
    if (job.first_begin + query >= job.num_keys) return {batch.begin, batch.begin};
    const Range keys{0, job.num_keys};
    const int32_t begin = keys.clamp(job.first_begin + query) / kTileSide;
    const int32_t end = turns(keys.clamp(job.first_end + query + kTileSide - 1), 0, kTileSide);
    return {batch.clamp(turns(begin, col, split.team_cols)),
            batch.clamp(turns(end, col, split.team_cols))};
  }

  const Job& job;
  const Split& split;
  const int32_t row;  // in the team
  const int32_t col;

 private:
  // How many of `count` items go to `player` of `num_players`.
  static constexpr int32_t turns(int32_t count, int32_t player, int32_t num_players) {
    return (count - player + num_players - 1) / num_players;
  }

  int32_t team_;
  int32_t num_strips_;
  int32_t num_tiles_;
};

}  // namespace onchip::tenstorrent
