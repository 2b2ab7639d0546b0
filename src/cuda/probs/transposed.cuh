// Key scores from the transposed product: each team keeps 64 keys while the queries stream by, so a
// key's probabilities are a row and fold within a thread. The host swaps q and k and transposes the
// band, so what the shared code calls queries are keys here, and the reverse.
#pragma once

#include "cuda/probs/fold.cuh"
#include "cuda/probs/team.cuh"

namespace onchip::cuda {

// What turns a stage's scores into probabilities. Entry 4 j + t has the columns of values 4 j to
// 4 j + 3 in lane t of a quad.
struct ColumnStats {
  float4 offsets[kWarpSize];
  float4 peaks[kWarpSize];  // to be subtracted first, unless they are part of the offsets
  bool peaks_are_fused;

  __device__ static ColumnStats& of(const ProbsBlock& block, int stage) {
    static_assert(sizeof(ColumnStats) <= kColumnStatsBytes);
    return *ptx::shared_pointer<ColumnStats>(block.span(0, 0) + stage * kColumnStatsBytes);
  }
};

// For one warp of the loaders.
template <class Tile>
__device__ void load_column_stats(const ProbsParams& p, const ProbsBlock& block) {
  const int lane = TilePlace::lane();
  Cursor cursor;
  ptx::wait_for_preceding_kernel();
  for (ScoreRounds rounds = block.rounds(true); rounds.next();) {
    const SavedStats* saved =
        p.stats + int64_t{p.plan.schedule.item(rounds.items().begin).head} * p.num_keys;
    const Interval<int> steps = block.steps_of(rounds);
#pragma unroll 1
    for (int step = steps.begin; step < steps.end; ++step, cursor.advance(p.plan.num_stages)) {
      const int first = block.first_key(step) + lane / kQuadLanes * 16 + lane % kQuadLanes * 2;
      float peaks[4];
      float offsets[4];
      for (int i = 0; i < 4; ++i) {
        const SavedStats& row = saved[min(first + TilePlace::key_step(i), p.num_keys - 1)];
        peaks[i] = row.peak;
        offsets[i] = RowStats<false>{row.peak, row.sum}.log2_sum();
      }
      const float rate = p.rule.rate;
      const bool fuses = Tile::can_fuse(peaks[0] * rate, peaks[1] * rate) &&
                         Tile::can_fuse(peaks[2] * rate, peaks[3] * rate);
      for (int i = 0; i < 4 && fuses; ++i) offsets[i] = fmaf(peaks[i], rate, offsets[i]);
      block.keys_free(cursor.stage).wait(cursor.parity ^ 1);
      ColumnStats& stats = ColumnStats::of(block, cursor.stage);
      stats.offsets[lane] = {offsets[0], offsets[1], offsets[2], offsets[3]};
      stats.peaks[lane] = {peaks[0], peaks[1], peaks[2], peaks[3]};
      if (lane == 0) stats.peaks_are_fused = fuses;
      block.keys_ready(cursor.stage).arrive();
    }
  }
}

// Calls `visit(r, score, its column's entry)` for each of the thread's scores.
template <class Tile, class Visit>
__device__ void with_columns(Tile& tile, const float4* entries, Visit visit) {
#pragma unroll
  for (int first = 0; first < Tile::kCount; first += 4) {
    const float4 four = entries[first + TilePlace::lane() % kQuadLanes];
    const float each[] = {four.x, four.y, four.z, four.w};
    for (int i = 0; i < 4 * kThreadRows; ++i) {
      visit(i % kThreadRows, tile.values[i % kThreadRows][first + i / kThreadRows],
            each[i / kThreadRows]);
    }
  }
}

template <Reduce kReduce, class Tile>
__device__ void fold_rows(Tile& tile, const ColumnStats& stats, float rate,
                          double (&totals)[kThreadRows]) {
  // It runs once at most; an `if` would become predicated instructions, which always issue.
#pragma unroll 1
  for (int fused = stats.peaks_are_fused; fused == 0; ++fused, ptx::compute_now(fused)) {
    with_columns(tile, stats.peaks, [](int, float& score, float peak) { score -= peak; });
  }
  float folded[kThreadRows] = {};
  with_columns(tile, stats.offsets, [&](int r, float score, float offset) {
    folded[r] = fold_two<kReduce>(folded[r], ptx::exp2(fmaf(score, rate, -offset)));
  });
  for (int r = 0; r < kThreadRows; ++r) totals[r] = fold_two<kReduce>(totals[r], double{folded[r]});
}

template <class Element, ProbsKernel kKernel, Reduce kReduce>
__device__ void fold_transposed(const ProbsParams& p, const ProbsBlock& block) {
  Team<Element, kKernel> team(block);
  for (ScoreRounds rounds = block.rounds(true); rounds.next();) {
    const Interval<int> steps = block.steps_of(rounds);
    const bool has_item = team.take_item(rounds);
    if (has_item) team.await_queries();
    double totals[kThreadRows] = {};
#pragma unroll 1
    for (int step = steps.begin; step < steps.end; ++step) {
      team.await_keys();
      if (has_item && team.sees(step)) {
        typename Team<Element, kKernel>::Tile tile;
        team.score(tile, step, [] {});
        fold_rows<kReduce>(tile, ColumnStats::of(block, team.key_stage()), p.rule.rate, totals);
      } else {
        team.skip_turn();
      }
      team.free_keys();
    }
    if (!has_item) continue;
    team.free_queries();

    float scores[] = {static_cast<float>(totals[0]), static_cast<float>(totals[1])};
    TilePlace::quad().reduce(scores, fold_two<kReduce, float>);
    float* out = static_cast<float*>(p.out) + HeadIndex(p, team.item().head).offset(p.out_strides);
    for (int r = 0; r < kThreadRows; ++r) {
      const int key = team.place(0).query(r);
      if (TilePlace::quad().member == 0 && key < p.rule.band.num_queries())
        out[key * p.out_strides.col] = scores[r];
    }
  }
  team.finish();
}

}  // namespace onchip::cuda
