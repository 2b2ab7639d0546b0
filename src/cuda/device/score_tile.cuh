// The scores of 16 queries against a tile of keys, in a warp's registers, as wgmma and mma.sync
// both leave them. A thread has two rows, and shares them with the other lanes of its quad.
#pragma once

#include "cuda/device/masking.cuh"
#include "cuda/device/row_stats.cuh"
#include "cuda/plan/score_schedule.h"
#include "cuda/ptx/control.cuh"

namespace onchip::cuda {

inline constexpr int kQuadLanes = 4;
inline constexpr int kThreadRows = 2;

// A warp's place in one head's scores.
struct TilePlace {
  int first_query;
  int first_key;

  __device__ static int lane() { return threadIdx.x % kWarpSize; }

  // For rare paths: what follows from lane() would be computed early and hold registers throughout.
  __device__ static unsigned fresh_lane() {
    unsigned value = lane();
    ptx::compute_now(value);
    return value;
  }

  __device__ static RowLanes quad() { return {kQuadLanes, 1, lane()}; }

  __device__ int query(int r) const { return first_query + lane() / kQuadLanes + 8 * r; }
  __device__ int thread_key() const { return first_key + fresh_lane() % kQuadLanes * 2; }
  __device__ static int key_step(int i) { return i / 2 * 8 + i % 2; }

  __device__ Interval<int> visible_keys(const Band<int>& band, int r) const {
    return query(r) < band.num_queries() ? band.keys_of(query(r)) : Interval{0, 0};
  }
};

// A general tile applies any rule. Others need a gain of 1, no softcap and no mask.
template <int kKeys, bool kGeneral>
class ScoreTile {
 public:
  static constexpr int kCount = kKeys / kQuadLanes;
  using Stats = RowStats<kGeneral>;
  using Running = RunningStats<kGeneral>;
  using Rows = Stats[kThreadRows];

  float values[kThreadRows][kCount];

  // Turns products into scores. `is_whole` says that the band hides nothing here, and
  // `mask_row(query)` is where a row of the mask starts. The mask's loads begin before
  // `await_product()`.
  template <class MaskRow, class AwaitProduct>
  __device__ void apply(const ScoreRule& rule, const Band<int>& band, const TilePlace& place,
                        bool is_whole, MaskRow mask_row, AwaitProduct await_product) {
    const auto key = [first = place.thread_key()](int i) { return first + TilePlace::key_step(i); };
    if constexpr (!kGeneral) {
      await_product();
      if (is_whole) return;
      hide_outside(values[0], place.visible_keys(band, 0), key);
      hide_outside(values[1], place.visible_keys(band, 1), key);
    } else {
#pragma unroll
      for (int r = 0; r < kThreadRows; ++r) {
        const int64_t row = mask_row(place.query(r));
        float added[kCount];
        if (is_whole && rule.mask.col_stride == 1) {
          load_mask<2>(added, rule.mask, row + key(0), AllColumns{}, TilePlace::key_step);
        } else {
          load_mask<1>(added, rule.mask, row, place.visible_keys(band, r), key);
        }
        if (!is_whole) hide_outside(added, place.visible_keys(band, r), key);
        if (r == 0) await_product();
        if (rule.inner != 0) {
#pragma unroll
          for (float& score : values[r]) score = tanhf(rule.inner * score);
        }
        biases_[r] = add_mask(values[r], added, rule.gain);
      }
    }
  }

  // In place of apply(), where that would change no score.
  __device__ void leave_as_products() { biases_[0] = biases_[1] = 0; }

  // Stats with no sum yet, whose peaks cover this thread's scores.
  __device__ void find_peaks(Rows& rows) const {
#pragma unroll
    for (int r = 0; r < kThreadRows; ++r) rows[r] = {peak_of(values[r]), 0, biases_[r]};
  }

  // Replaces the scores by their weights against `rows`, and adds those to the rows' sums.
  __device__ void weigh(Rows& rows, float rate) {
    exponentiate(rows, {0, 0}, rate);
    float sums[kThreadRows];
    add_up(sums, [](int, float weight) { return weight; });
    for (int r = 0; r < kThreadRows; ++r) rows[r].sum += sums[r];
  }

  // May overwrite the scores.
  __device__ void add_to(Running (&rows)[kThreadRows], float rate) {
    if (try_to_add(rows, rate)) return;
    Rows part;
    find_peaks(part);
    weigh(part, rate);
    for (int r = 0; r < kThreadRows; ++r) rows[r].add(part[r], rate);
  }

  // Replaces the scores by their probabilities in the whole `rows`.
  __device__ void normalize(const Rows& rows, float rate) {
    exponentiate(rows, {rows[0].log2_sum(), rows[1].log2_sum()}, rate);
  }

  // Whether rounding these products of rate and peak costs no more than the scores' own rounding.
  __device__ static bool can_fuse(float first, float second) {
    return __all_sync(~0U, !(fmaxf(fabsf(first), fabsf(second)) > 256));
  }

 private:
  // Adds the scores' weights against the peaks so far, which saves finding their own. False, with
  // nothing changed, if some score of the warp is too far above those.
  __device__ bool try_to_add(Running (&rows)[kThreadRows], float rate) const {
    constexpr float kMaxSum = 0x1p16F;
    const float offsets[] = {rows[0].total().peak * rate, rows[1].total().peak * rate};
    if (kGeneral || !can_fuse(offsets[0], offsets[1])) return false;
    float sums[kThreadRows];
    add_up(sums, [&](int r, float score) { return ptx::exp2(fmaf(score, rate, -offsets[r])); });
    if (!__all_sync(~0U, sums[0] + sums[1] < kMaxSum)) return false;
    for (int r = 0; r < kThreadRows; ++r) rows[r].add(sums[r]);
    return true;
  }

  template <class Term>
  __device__ void add_up(float (&sums)[kThreadRows], Term term) const {
    float halves[kThreadRows][2] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      for (int r = 0; r < kThreadRows; ++r) halves[r][i % 2] += term(r, values[r][i]);
    }
    for (int r = 0; r < kThreadRows; ++r) sums[r] = halves[r][0] + halves[r][1];
  }

  template <class Work>
  __device__ void for_each(Work work) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      for (int r = 0; r < kThreadRows; ++r) work(r, values[r][i]);
    }
  }

  // One fused multiply-add for each exponent, where the peaks allow it.
  __device__ void exponentiate(const Rows& rows, const float (&less)[kThreadRows], float rate) {
    float peaks[kThreadRows];
    for (int r = 0; r < kThreadRows; ++r) peaks[r] = rows[r].peak + (rows[r].bias - biases_[r]);
      // It runs once at most; an `if` would become predicated instructions, which always issue.
#pragma unroll 1
    while (!can_fuse(peaks[0] * rate, peaks[1] * rate)) {
      for_each([&](int r, float& score) { score -= peaks[r]; });
      peaks[0] = peaks[1] = 0;
      ptx::compute_now(peaks[0], peaks[1]);
    }
    const float offsets[] = {fmaf(peaks[0], rate, less[0]), fmaf(peaks[1], rate, less[1])};
    for_each([&](int r, float& score) { score = ptx::exp2(fmaf(score, rate, -offsets[r])); });
  }

  float biases_[kThreadRows] = {};  // what the values are relative to
};

}  // namespace onchip::cuda
