// Which scores each block computes, and in what order. Loaders and consumers walk it alike.
//
// An item is 64 queries of one head, and a job is a run of items that share their keys. A cluster
// takes a range of items, in rounds of one for each team of four warps. Its ranks deal out the tiles
// of keys: rank r has tiles r, r + ranks, and so on, which are its steps 0, 1, ...
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/math.h"
#include "core/scores.h"
#include "cuda/plan/divisor.h"

namespace onchip::cuda {

inline constexpr int kTileQueries = 64;
inline constexpr int kWarpQueries = 16;

struct ScoreTileKind {
  int keys;
  bool general;  // applies a mask, a softcap or a scale that is not positive

  bool operator==(const ScoreTileKind&) const = default;
};

struct ScoreSchedule {
  int num_queries = 0;
  int tile_keys = 0;
  int query_tiles = 1;  // of a head
  int key_tiles = 1;
  int job_items = 1;
  int teams = 1;
  int num_ranks = 1;
  bool revisits = false;  // a second sweep computes all steps but the last again
  Divisor by_tile_keys;
  Divisor by_query_tiles;
  Divisor by_job_items;
  Divisor by_ranks;

  // Clusters get whole grains of items, and the first `num_longer` one more than the others.
  int num_clusters = 1;
  int grain = 1;
  int cluster_grains = 0;
  int num_longer = 0;

  // Otherwise a rank keeps its one tile of keys for a whole job.
  [[nodiscard]] constexpr bool streams() const { return key_tiles > num_ranks; }

  [[nodiscard]] constexpr int first_item(int cluster) const {
    return (cluster * cluster_grains + std::min(cluster, int{num_longer})) * grain;
  }

  [[nodiscard]] constexpr int first_key(int rank, int step) const {
    return (rank + step * num_ranks) * tile_keys;
  }

  // How many of a rank's steps come before a tile.
  [[nodiscard]] constexpr int steps_before(int rank, int tile) const {
    return by_ranks.divide(tile + num_ranks - 1 - rank);
  }

  // What any query of `count` tiles may see.
  [[nodiscard]] constexpr Interval<int> keys_of(const Band<int>& band, int tile, int count) const {
    const int end = std::min((tile + count) * kTileQueries, int{num_queries});
    if (end == 0) return {0, 0};
    return {band.keys_of(tile * kTileQueries).begin, band.keys_of(end - 1).end};
  }
};

struct ScoreItem {
  bool exists = false;
  int head = 0;  // counted through the batch
  int first_query = 0;
  Interval<int> keys{};

  [[nodiscard]] constexpr bool sees(int first_key, int num_keys) const {
    return keys.begin < first_key + num_keys && keys.end > first_key;
  }
};

class ScoreRounds {
 public:
  constexpr ScoreRounds(const ScoreSchedule& schedule, const Band<int>& band, int cluster, int rank)
      : schedule_(schedule),
        band_(band),
        rank_(rank),
        first_(schedule.first_item(cluster)),
        end_(schedule.first_item(cluster + 1)),
        job_end_(first_) {}

  // Moves to the next round, if there is one.
  constexpr bool next() {
    first_ += count_;
    first_team_ += count_ - (first_team_ + count_ < schedule_.teams ? 0 : schedule_.teams);
    if (first_ == end_) return false;
    opens_job_ = first_ == job_end_;
    if (opens_job_) {
      job_end_ = std::min((schedule_.by_job_items.divide(first_) + 1) * schedule_.job_items, int{end_});
    }
    count_ = std::min(job_end_ - first_, int{schedule_.teams});
    return true;
  }

  [[nodiscard]] constexpr bool opens_job() const { return opens_job_; }
  [[nodiscard]] constexpr bool closes_job() const { return first_ + count_ == job_end_; }
  [[nodiscard]] constexpr int first_head() const { return schedule_.by_query_tiles.divide(first_); }

  // Teams take items in turn, so that jobs of one item still keep all of them busy.
  [[nodiscard]] constexpr ScoreItem item_of(int team) const {
    const int place = team - first_team_ + (team < first_team_ ? schedule_.teams : 0);
    if (place >= count_) return {};
    const int head = schedule_.by_query_tiles.divide(first_ + place);
    const int tile = first_ + place - head * schedule_.query_tiles;
    return {true, head, tile * kTileQueries, schedule_.keys_of(band_, tile, 1)};
  }

  // The steps whose keys are loaded: those that some query of the round may see.
  [[nodiscard]] constexpr Interval<int> steps() const {
    if (!schedule_.streams()) return {0, 1};
    const int tile = first_ - first_head() * schedule_.query_tiles;
    const Interval<int> keys = tile + count_ <= schedule_.query_tiles
                                   ? schedule_.keys_of(band_, tile, count_)
                                   : schedule_.keys_of(band_, 0, schedule_.query_tiles);
    return {schedule_.steps_before(rank_, schedule_.by_tile_keys.divide(keys.begin)),
            schedule_.steps_before(rank_, schedule_.by_tile_keys.divide(keys.end + schedule_.tile_keys - 1))};
  }

  // The first sweep goes up the steps, and a second comes back down.
  [[nodiscard]] constexpr int num_visits(Interval<int> steps) const {
    const int count = steps.end - steps.begin;
    return schedule_.revisits ? std::max(2 * count - 1, 0) : count;
  }

  [[nodiscard]] constexpr bool needs_queries(const ScoreItem& item, Interval<int> steps) const {
    if (schedule_.streams()) return item.exists && steps.end > steps.begin;
    return item.sees(schedule_.first_key(rank_, 0), schedule_.tile_keys);
  }

 private:
  const ScoreSchedule& schedule_;
  const Band<int>& band_;
  int rank_;
  int first_;
  int end_;
  int job_end_;
  int count_ = 0;
  int first_team_ = 0;
  bool opens_job_ = false;
};

}  // namespace onchip::cuda
