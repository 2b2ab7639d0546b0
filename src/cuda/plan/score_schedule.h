// Which scores each block computes, and in what order. Loaders and consumers walk it alike.
//
// An item is 64 queries of one head, and a job is a run of items that share their keys. A cluster
// takes a range of items, which go to its teams of four warps in turn. Its ranks deal out the tiles
// of keys: rank r has tiles r, r + ranks, and so on, which are its steps 0, 1, ...
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/scores.h"
#include "cuda/plan/divisor.h"

namespace onchip::cuda {

inline constexpr int kTileQueries = 64;
inline constexpr int kWarpQueries = 16;

struct ScoreItem {
  int head;  // counted through the batch
  int first_query;

  [[nodiscard]] constexpr Interval<int> queries() const {
    return {first_query, first_query + kTileQueries};
  }
};

struct ScoreSchedule {
  int tile_keys = 0;
  int query_tiles = 1;  // of a head
  int key_tiles = 1;
  int job_items = 1;
  int teams = 1;
  int num_ranks = 1;
  Divisor by_tile_keys{};
  Divisor by_query_tiles{};
  Divisor by_job_items{};
  Divisor by_ranks{};

  // Clusters get whole grains of items, and the first `num_longer` one more than the others.
  int num_clusters = 1;
  int grain = 1;
  int cluster_grains = 0;
  int num_longer = 0;

  [[nodiscard]] constexpr int first_item(int cluster) const {
    return (cluster * cluster_grains + std::min(cluster, int{num_longer})) * grain;
  }

  [[nodiscard]] constexpr ScoreItem item(int index) const {
    const int head = by_query_tiles.divide(index);
    return {head, (index - head * query_tiles) * kTileQueries};
  }

  [[nodiscard]] constexpr int first_key(int rank, int step) const {
    return (rank + step * num_ranks) * tile_keys;
  }

  // How many of a rank's steps come before a tile.
  [[nodiscard]] constexpr int steps_before(int rank, int tile) const {
    return by_ranks.divide(tile + num_ranks - 1 - rank);
  }

  // The steps that hold every key which some of a job's items may see.
  [[nodiscard]] constexpr Interval<int> steps_of(Interval<int> items, const Band<int>& band,
                                                 int rank) const {
    const ScoreItem first = item(items.begin);
    const ScoreItem last = item(items.end - 1);
    const Interval<int> keys = band.any_keys_of(
        first.head == last.head ? Interval<int>{first.first_query, last.queries().end}
                                : Interval<int>{0, query_tiles * kTileQueries});
    const auto steps_below = [&](int key) {
      return steps_before(rank, std::min(by_tile_keys.divide(std::max(key, 0)), int{key_tiles}));
    };
    return {steps_below(keys.begin), steps_below(keys.end + tile_keys - 1)};
  }
};

// Fills in the divisors from the sizes.
constexpr ScoreSchedule with_divisors(ScoreSchedule schedule) {
  schedule.by_tile_keys = Divisor(schedule.tile_keys);
  schedule.by_query_tiles = Divisor(schedule.query_tiles);
  schedule.by_job_items = Divisor(schedule.job_items);
  schedule.by_ranks = Divisor(schedule.num_ranks);
  return schedule;
}

// Cuts a cluster's items into rounds, each served by one delivery of keys: as much of a job as the
// cluster has if the keys stay, and an item for each team if they stream by.
class ScoreRounds {
 public:
  constexpr ScoreRounds(const ScoreSchedule& schedule, bool streams, int cluster)
      : schedule_(schedule),
        streams_(streams),
        items_{0, schedule.first_item(cluster)},
        end_(schedule.first_item(cluster + 1)) {}

  // Moves to the next round, if there is one.
  constexpr bool next() {
    const int first = items_.end;
    const int job_end = (schedule_.by_job_items.divide(first) + 1) * schedule_.job_items;
    items_ = {first, std::min(job_end, int{end_})};
    if (streams_) items_.end = std::min(first + schedule_.teams, int{items_.end});
    return first < end_;
  }

  [[nodiscard]] constexpr Interval<int> items() const { return items_; }

 private:
  const ScoreSchedule& schedule_;
  bool streams_;
  Interval<int> items_;
  int end_;
};

}  // namespace onchip::cuda
