// A thread's two rows while the keys go by: their running softmax, and their sums of the values.
#pragma once

#include "cuda/attention/attender.cuh"
#include "cuda/device/score_tile.cuh"

namespace onchip::cuda::prefill {

template <class Element, PrefillKernel kKernel>
class Rows {
 public:
  using Tile = ScoreTile<kKernel.keys, kKernel.general>;
  using Stats = typename Tile::Stats;
  static constexpr int kSteps = kKernel.keys / 16;
  static constexpr int kColumns = kKernel.dim / kQuadLanes;

  uint4 weights[kSteps];  // of the latest tile, as operands
  float sums[kThreadRows][kColumns] = {};

  // A tile is weighed against the peaks so far, which saves finding its own and scaling the sums.
  // Only if that gives weights too large for fp16 are the peaks raised.
  __device__ void weigh(Tile& tile, float rate, bool is_biased) {
    float offsets[] = {fmaf(stats_[0].peak, rate, -kLift), fmaf(stats_[1].peak, rate, -kLift)};
    bool raises = is_biased || !Tile::can_fuse(offsets[0], offsets[1]);
    float totals[kThreadRows];
#pragma unroll 1
    for (;; raises = true) {
      if (raises) {
        raise_peaks(tile, rate);
        offsets[0] = offsets[1] = -kLift;
      }
      exponentiate(tile, rate, offsets, totals);
      if (raises || __all_sync(~0U, totals[0] + totals[1] <= kMostTotal)) break;
    }
    for (int r = 0; r < kThreadRows; ++r) stats_[r].sum += totals[r];
  }

  __device__ void weigh_nothing() {
#pragma unroll
    for (uint4& each : weights) each = {};
  }

  // Notes how large the sums are on the way.
  __device__ void mark_midway() {
    for (int r = 0; r < kThreadRows; ++r) midway_[r] = squares_of(r);
  }

  // Turns the sums into means. Returns whether the warp's rows that `exist` can be trusted: not if
  // a hidden value was not finite, a sum overflowed, or values cancel by more than 16-bit weights
  // allow.
  __device__ bool finish(const bool (&exist)[kThreadRows]) {
    constexpr float kMostSquares = std::is_same_v<Element, __half> ? 65000.0F * 65000 : FLT_MAX;
    constexpr float kMostFall = 4;
    Stats::share_sums(stats_, TilePlace::quad());
    bool in_range = true;
    float spare[] = {0};
#pragma unroll
    for (int r = 0; r < kThreadRows; ++r) {
      const float factor = stats_[r].reciprocal();
#pragma unroll
      for (float& sum : sums[r]) sum *= factor;
      const float squares = squares_of(r);
      if (!exist[r] || isnan(stats_[r].sum)) continue;
      in_range &= squares <= kMostSquares;
      spare[0] += kMostFall * squares - midway_[r] * factor * factor;
    }
    RowLanes(kWarpSize, 1, own_lane()).reduce(spare, __fadd_rn);
    return __all_sync(~0U, in_range && !(spare[0] < 0));
  }

  __device__ float lse(int r, const ScoreRule& rule) const {
    return lse_of(stats_[r].peak + stats_[r].bias, stats_[r].sum / (1 << kLift), rule);
  }

 private:
  // The peak weighs 2^kLift, which keeps faint keys clear of fp16's subnormals.
  static constexpr int kLift = 8;
  static constexpr float kMostTotal = 0x1.fp15F;

  __device__ float squares_of(int r) const {
    float halves[2] = {};
#pragma unroll
    for (int i = 0; i < kColumns; ++i) halves[i % 2] = fmaf(sums[r][i], sums[r][i], halves[i % 2]);
    return halves[0] + halves[1];
  }

  // Leaves the scores relative to the new peaks.
  __device__ void raise_peaks(Tile& tile, float rate) {
    Stats own[kThreadRows];
    tile.find_peaks(own);
    Stats shared[] = {own[0], own[1]};
    Stats::share_peaks(shared, TilePlace::quad());
#pragma unroll
    for (int r = 0; r < kThreadRows; ++r) {
      const Stats before = stats_[r];
      stats_[r].raise_to(shared[r], rate);
      const float kept = before.factor_in(stats_[r], rate);
      midway_[r] *= kept * kept;
#pragma unroll
      for (float& sum : sums[r]) sum *= kept;
      const float peak = stats_[r].peak + (stats_[r].bias - own[r].bias);
#pragma unroll
      for (float& score : tile.values[r]) score -= peak;
    }
  }

  __device__ void exponentiate(const Tile& tile, float rate, const float (&offsets)[kThreadRows],
                               float (&totals)[kThreadRows]) {
    float halves[kThreadRows][2];
    const auto pair = [&](int r, int first) {
      float two[2];
      for (int i = 0; i < 2; ++i) {
        two[i] = ptx::exp2(fmaf(tile.values[r][first + i], rate, -offsets[r]));
        halves[r][i] = first == 0 ? two[i] : halves[r][i] + two[i];
      }
      return round_pair<Element>(two[0], two[1]);
    };
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      weights[step] = {pair(0, 4 * step), pair(1, 4 * step), pair(0, 4 * step + 2),
                       pair(1, 4 * step + 2)};
    for (int r = 0; r < kThreadRows; ++r) totals[r] = halves[r][0] + halves[r][1];
  }

  Stats stats_[kThreadRows];  // with sums of this thread's weights alone
  float midway_[kThreadRows] = {};
};

}  // namespace onchip::cuda::prefill
