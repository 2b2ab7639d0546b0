// The scores of 64 queries against a tile of keys, in a warpgroup's registers. A thread has two
// rows, and shares them with the other lanes of its quad.
#pragma once

#include "cuda/device/masking.cuh"
#include "cuda/device/row_stats.cuh"
#include "cuda/plan/score_schedule.h"
#include "cuda/ptx/wgmma.cuh"

namespace onchip::cuda {

inline constexpr int kQuadLanes = 4;
inline constexpr int kThreadRows = 2;

// A tile's place in one head's scores.
struct TilePlace {
  int first_query;  // of this warp
  int first_key;
  int num_queries;  // of the head
  int lane;

  __device__ int query(int r) const { return first_query + lane / kQuadLanes + 8 * r; }
  __device__ int key(int i) const { return first_key + lane % kQuadLanes * 2 + i / 2 * 8 + i % 2; }

  __device__ Interval<int> visible_keys(const Band<int>& band, int r) const {
    return query(r) < num_queries ? band.keys_of(query(r)) : Interval{0, 0};
  }
};

template <class Element, ScoreTileKind kKind>
struct ScoreTile {
  static constexpr int kCount = kKind.keys / kQuadLanes;

  float values[kThreadRows][kCount];
  float biases[kThreadRows];  // what the values are relative to

  // q and k are stacks of swizzled chunks. The product runs until finish_product.
  __device__ void start_product(uint32_t q, uint32_t k, int head_dim) {
    constexpr int kStepBytes = 32;
    int input = 0;
#pragma unroll 1
    do {
      ptx::wgmma_fence(values);
#pragma unroll
      for (int offset = 0; offset < kChunkBytes; offset += kStepBytes) {
#pragma unroll
        for (int key = 0; key < kKind.keys; key += ptx::kWgmmaColumns) {
          ptx::wgmma<Element>(values[0] + key / kQuadLanes, values[1] + key / kQuadLanes,
                              ptx::swizzled_operand(q, offset),
                              ptx::swizzled_operand(k, key * kChunkBytes + offset),
                              offset > 0 ? 1 : input);
        }
      }
      q += kTileQueries * kChunkBytes;
      k += kKind.keys * kChunkBytes;
      ptx::wgmma_commit();
    } while ((input += kChunkInputs) < head_dim);
  }

  __device__ void finish_product() { ptx::wgmma_wait(values); }

  // For a rule with a gain of 1, no softcap and no mask. Most tiles have nothing to hide.
  __device__ void apply_band(const Band<int>& band, const TilePlace& place) {
    const int last_query = place.first_query + kWarpQueries - 1;
    biases[0] = biases[1] = 0;
    if (last_query < place.num_queries && band.keys_of(last_query).begin <= place.first_key &&
        band.keys_of(place.first_query).end >= place.first_key + kKind.keys) {
      return;
    }
#pragma unroll
    for (int r = 0; r < kThreadRows; ++r) {
      hide_outside(values[r], place.visible_keys(band, r), [&](int i) { return place.key(i); });
    }
  }

  // What any other rule adds to the scores. It can be read while the product runs.
  struct Added {
    float values[kThreadRows][kCount];

    __device__ void load(const ScoreRule& rule, int64_t head_offset, int64_t row_stride,
                         const TilePlace& place) {
      const auto key = [&](int i) { return place.key(i); };
#pragma unroll
      for (int r = 0; r < kThreadRows; ++r) {
        const Interval<int> visible = place.visible_keys(rule.band, r);
        load_mask<2>(values[r], rule.mask, head_offset + place.query(r) * row_stride, visible, key);
        hide_outside(values[r], visible, key);
      }
    }
  };

  __device__ void apply_rule(const ScoreRule& rule, const Added& added) {
#pragma unroll
    for (int r = 0; r < kThreadRows; ++r) {
      if (rule.inner != 0) {
#pragma unroll
        for (float& value : values[r]) value = tanhf(rule.inner * value);
      }
      biases[r] = add_mask(values[r], added.values[r], rule.gain);
    }
  }
};

}  // namespace onchip::cuda
