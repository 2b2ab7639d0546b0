// Softmax's arithmetic on the tile registers. Those before kStatsSlot hold a batch's visible tiles.
#pragma once

#include "registers.h"

namespace onchip::tenstorrent::vectors {

// In the statistics' tile. The first two are its first kStatsBytes, so that in an inbox those of
// the row's n-th core lie 2 * n vectors on.
constexpr int kPeak = kStatsSlot * kTileVectors;
constexpr int kSum = kPeak + 1;
constexpr int kInverseSum = kSum;  // once merged
constexpr int kSets = kPeak + 2;   // scratch: a vector for each set
constexpr int kSpare = kSpareSlot * kTileVectors;

template <class Change>
sfpi_inline void change_tile(int slot, Change change) {
  seek(slot * kTileVectors);
#pragma GCC unroll 0
  for (int vector = 0; vector < kTileVectors; ++vector, dst_reg++) {
    vFloat score = dst_reg[0];
    change(score, vector);
    dst_reg[0] = score;
  }
}

// A NaN becomes infinity, which no maximum can miss.
sfpi_inline void expose_nan(vFloat& score) {
  v_if(sfpi::exexp(score) == 128 && sfpi::exman9(score) != 0) { score = from_bits(kInfinity); }
  v_endif;
}

inline void scale(int slot, uint32_t factor) {
  change_tile(slot, [&](vFloat& score, int) INLINED {
    score *= from_bits(factor);
    expose_nan(score);
  });
}

inline void cap(int slot, uint32_t softcap, uint32_t inverse) {
  change_tile(slot, [&](vFloat& score, int) INLINED { score = soft_cap(score, softcap, inverse); });
}

// The mask's tile is the spare one. Minus infinity hides any score.
inline void add_mask(int slot) {
#pragma GCC unroll 0
  for (int vector = 0; vector < kTileVectors; ++vector) {
    const vFloat added = load(kSpare + vector);
    vFloat score = load(slot * kTileVectors + vector) + added;
    expose_nan(score);
    v_if(bits_of(added) == vUInt(kMinusInfinity)) { score = added; }
    v_endif;
    dst_reg[0] = score;
  }
}

// Query i of the tile keeps its keys from begin + i up to end + i, and below num_keys.
inline void hide_edges(int slot, int32_t begin, int32_t end, int32_t num_keys) {
  change_tile(slot, [&](vFloat& score, int vector) INLINED {
    const int32_t key = first_key_of(vector);
    const int32_t lead = key - first_query_of(vector);
    const vInt lane_lead = key_of_lane() - query_of_lane();
    v_if(lane_lead < vInt(begin - lead)) { score = from_bits(kMinusInfinity); }
    v_endif;
    v_if(lane_lead >= vInt(end - lead)) { score = from_bits(kMinusInfinity); }
    v_endif;
    v_if(key_of_lane() >= vInt(num_keys - key)) { score = from_bits(kMinusInfinity); }
    v_endif;
  });
}

inline void fill_with_zeros(int slot) {
  change_tile(slot, [](vFloat& score, int) INLINED { score = sfpi::vConst0; });
}

// The peak is finite from the start, so that a hidden score weighs 0 even if all are hidden.
inline void clear_stats() {
  store(kPeak, from_bits(kLowest));
  store(kSum, 0.0F);
}

// Takes the batch into the peak, and restates the sum against it.
inline void raise_peak(int num_tiles) {
#pragma GCC unroll 0
  for (int set = 0; set < kNumSets; ++set) {
    vFloat peak = from_bits(kLowest);
    for_each_vector(set, num_tiles, [&]() INLINED { peak = larger(dst_reg[0], peak); });
    store(kSets + set, peak);
  }
  vFloat peak = collect(kSets, [](vFloat a, vFloat b) INLINED { return larger(a, b); });
  const vFloat old_peak = load(kPeak);
  peak = larger(old_peak, peak);
  store(kPeak, peak);
  store(kSum, exponential(old_peak - peak) * load(kSum));
}

// Replaces scores by their weights against the peak, and leaves each set's sum in kSets. Sums are
// taken after rounding, so that they are those of the weights which are held.
inline void weigh(int num_tiles) {
  spread(-load(kPeak), kSets);  // subtracting in the loop crashes Blackhole's compiler
#pragma GCC unroll 0
  for (int set = 0; set < kNumSets; ++set) {
    const vFloat minus_peak = load(kSets + set);
    vFloat sum = 0.0F;  // the compiler would add into vConst0 itself
    for_each_vector(set, num_tiles, [&]() INLINED {
      const vFloat weight = round_to_bfloat16(exponential(dst_reg[0] + minus_peak));
      dst_reg[0] = weight;
      sum += weight;
    });
    store(kSets + set, sum);
  }
}

inline void add_to_sum() {
  const vFloat sum = collect(kSets, [](vFloat a, vFloat b) INLINED { return a + b; });
  store(kSum, sum + load(kSum));
}

// Every core merges in the same order, and so gets the same bits.
inline void merge_stats(int num_parts) {
  vFloat peak = from_bits(kLowest);
#pragma GCC unroll 0
  for (int part = 0; part < num_parts; ++part) peak = larger(load(kPeak + 2 * part), peak);
  vFloat sum = 0.0F;
#pragma GCC unroll 0
  for (int part = 0; part < num_parts; ++part) {
    sum += exponential(load(kPeak + 2 * part) - peak) * load(kSum + 2 * part);
  }
  // A row with nothing kept has weights of 0; any other sums to 1 or more.
  vFloat inverse = reciprocal(larger(1.0F, sum));
  v_if(bits_of(peak) == vUInt(kInfinity)) { inverse = peak; }
  v_endif;
  store(kPeak, peak);
  store(kInverseSum, inverse);
}

// Held weights were taken against the peak of their time, which is in the spare tile.
inline void normalize(int num_tiles, bool were_held) {
  const vFloat old_peak = load(were_held ? kSpare : kPeak);
  spread(exponential(old_peak - load(kPeak)) * load(kInverseSum), kSets);
#pragma GCC unroll 0
  for (int set = 0; set < kNumSets; ++set) {
    const vFloat factor = load(kSets + set);
    for_each_vector(set, num_tiles,
                    [&]() INLINED { dst_reg[0] = round_to_bfloat16(dst_reg[0] * factor); });
  }
}

}  // namespace onchip::tenstorrent::vectors
