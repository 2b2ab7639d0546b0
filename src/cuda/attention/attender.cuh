// A warp's attention over tiles of 16 keys, on mma.sync.
//
// Everything is transposed, so that 8 rows cost one product where 16 would. Lane 4 g + t has rows
// 2 t and 2 t + 1 of every eight: their scores for keys g and g + 8, and their sums for the values'
// columns g, g + 8 and so on.
#pragma once

#include "cuda/attention/sequence.cuh"
#include "cuda/device/masking.cuh"
#include "cuda/plan/decode_plan.h"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/shared.cuh"

namespace onchip::cuda {

// Tensor cores round their sums toward zero. Past so many keys that would show, and each tile's
// products are added apart.
inline constexpr int kMostChainedKeys = 1 << 14;

using AttendStats = RowStats<true>;

__device__ inline float lse_of(float peak, float sum, const ScoreRule& rule) {
  return sum == 0 ? kHidden : fmaf(peak, rule.natural_rate, logf(sum));
}

// `row_at(i)` gives the warp's row i, and its queries never fall.
template <class Element, int kDim, int kRows, class RowAt>
class Attender {
 public:
  // `is_long` says that it will see more than kMostChainedKeys.
  __device__ Attender(const AttendTask& task, const DeviceSequence& sequence, RowAt row_at,
                      bool is_long)
      : task_(task), sequence_(sequence), row_at_(row_at), is_long_(is_long) {
    const int end = min(row_at(kRows - 1).query + 1, sequence.band.num_queries());
    plain_keys_ = sequence.band.common_keys_of({row_at(0).query, end});
    plain_keys_ = {ptx::uniform(plain_keys_.begin), ptx::uniform(plain_keys_.end)};
#pragma unroll
    for (int n = 0; n < kGroups; ++n) {
      const Row row = row_at(kMmaRows * n + quad());
      query_dims_[n] = row.query < sequence.band.num_queries() ? task.key_dim : 0;
      query_rows_[n] = task.q.row(sequence.batch, row.head, sequence.first_query + row.query) +
                       own_lane() % 4 * 2 * task.q.strides.col;
      ptx::compute_now(query_dims_[n], query_rows_[n]);
    }
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r) {
      peaks_[r] = -FLT_MAX;
      biases_[r] = task.general ? -FLT_MAX : 0;
    }
  }

  // Comes first. It is the first read of q.
  __device__ void load_queries(bool in_pairs) {
    const int64_t stride = task_.q.strides.col;
#pragma unroll
    for (int n = 0; n < kGroups; ++n) {
      const uint16_t* from = query_rows_[n];
      if (in_pairs) {
#pragma unroll
        for (int i = 0; i < 2 * kSteps; ++i)
          queries_[n][i] =
              8 * i < query_dims_[n] ? __ldca(reinterpret_cast<const uint32_t*>(from + 8 * i)) : 0;
      } else {
#pragma unroll
        for (int i = 0; i < 2 * kSteps; ++i, from += 8 * stride)
          queries_[n][i] = 8 * i < query_dims_[n] ? from[0] | from[stride] << 16 : 0;
      }
    }
  }

  // In its place, from rows in shared memory that are padded with zeros.
  template <class AddressOf>
  __device__ void take_queries(AddressOf address_of) {
#pragma unroll
    for (int n = 0; n < kGroups; ++n) {
      const uint32_t row =
          address_of(kMmaRows * n + own_lane() % 8) + own_lane() / 8 * kVectorBytes;
#pragma unroll
      for (int i = 0; i < 2 * kSteps; i += 4) {
        const uint4 words = ptx::load_matrices(row + i * kVectorBytes);
        queries_[n][i] = words.x;
        queries_[n][i + 1] = words.y;
        queries_[n][i + 2] = words.z;
        queries_[n][i + 3] = words.w;
      }
    }
  }

  // `kept` may say kSome of any tile. kAll promises that the rule does nothing here but apply the
  // band.
  __device__ void add_tile(uint32_t keys, int first_key, Kept kept) {
    if (kept == Kept::kNone) return;
    const uint32_t values = keys + tile_bytes(kDim);
    Tile scores;
    Tile weights;
    float biases[kOwnRows] = {};
    uint32_t hidden = 0;
    UnseenKeys unseen;
    multiply_keys(scores, keys);
    const bool is_plain =
        kept == Kept::kAll && plain_keys_.holds({first_key, first_key + kWarpKeys});
    if (__builtin_expect(!is_plain, false)) {
      hidden = apply_rule(scores, biases, first_key);
      unseen = UnseenKeys(hidden);
      if (unseen.are_all()) return;
    }
    if (__builtin_expect(must_reweigh_ || !try_to_weigh(weights, scores), false))
      reweigh(weights, scores, biases);
    if (__builtin_expect(is_plain || are_finite(values, unseen), true)) {
      multiply_values(weights, values, unseen, is_long_ || !is_plain);
    } else {
      add_visible_values(weights, hidden, values);
    }
  }

  // Calls put_stats(row, stats) once for each row, and put_mean(row, column, mean) for each of its
  // kDim columns.
  template <class PutStats, class PutMean>
  __device__ void finish(PutStats put_stats, PutMean put_mean) {
    lanes().reduce(totals_, __fadd_rn);
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r) {
      const float sum = totals_[r] * ptx::exp2(-shifts_[r]);
      if (quad() == 0) put_stats(own_row(r), AttendStats{peaks_[r], sum, biases_[r]});
      totals_[r] = AttendStats{0, totals_[r]}.reciprocal();
    }
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      for (int r = 0; r < kOwnRows; ++r)
        put_mean(own_row(r), 8 * i + quad(), sum_at(r, i) * totals_[r]);
    }
  }

 private:
  static constexpr int kGroups = kRows / kMmaRows;
  static constexpr int kOwnRows = 2 * kGroups;
  static constexpr int kSteps = kDim / 16;
  static constexpr int kChunkSteps = kChunkInputs / 16;
  using Tile = float[kOwnRows][2];
  using Pair = Packet<Element, 2>;

  // A row's weights add up to between 2^-8 and 1 times this, so that bf16 values cannot overflow
  // their sum and fp16 weights stay clear of the subnormals.
  static constexpr int kLog2Total = std::is_same_v<Element, __half> ? 18 : 0;
  static constexpr float kMostLaneTotal = (1 << kLog2Total) / 8.0F;

  // The keys of a tile that no row sees, such as the slots past a length. Their values count as
  // zeros, so what they hold changes no bit.
  class UnseenKeys {
   public:
    UnseenKeys() = default;

    __device__ explicit UnseenKeys(uint32_t hidden) {
      constexpr uint32_t kFirstKeys = ((1U << 2 * kOwnRows) - 1) & 0x55555555;
      for (int i = 0; i < 2; ++i) lanes_[i] = __ballot_sync(~0U, (~hidden >> i & kFirstKeys) == 0);
    }

    __device__ bool are_all() const { return (lanes_[0] & lanes_[1]) == ~0U; }
    __device__ bool has(int eight, int key) const { return (~lanes_[eight] >> 4 * key & 0xf) == 0; }

    // Clears them from this lane's pair of keys in an operand.
    __device__ uint32_t pair_mask(int eight) const {
      const int first = own_lane() % 4 * 2;
      return (has(eight, first) ? 0 : 0xffff) | (has(eight, first + 1) ? 0 : 0xffff0000);
    }

   private:
    uint32_t lanes_[2] = {};  // whose rows all miss their key, among each eight keys
  };

  __device__ static int quad() { return own_lane() / 4; }
  __device__ static RowLanes lanes() { return {8, 4, own_lane()}; }
  __device__ static int own_row(int r) { return r / 2 * kMmaRows + own_lane() % 4 * 2 + r % 2; }

  // For column 8 i + quad().
  __device__ float& sum_at(int r, int i) {
    float4& four = sums_[r / 2][i / 2];
    return i % 2 == 0 ? (r % 2 == 0 ? four.x : four.y) : (r % 2 == 0 ? four.z : four.w);
  }

  // Where 16 inputs of a row lie in a tile, given the place of its first.
  __device__ static uint32_t at_step(uint32_t first, int step) {
    return (first ^ step % kChunkSteps * 32) + tile_bytes(step / kChunkSteps * kChunkInputs);
  }

  __device__ void multiply_keys(Tile& scores, uint32_t tile) const {
    const uint32_t first = tile + swizzled(own_lane() % 16, own_lane() / 16 * kVectorBytes);
    float4 chains[kGroups][2] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const uint4 keys = ptx::load_matrices(at_step(first, step));
      for (int n = 0; n < kGroups; ++n)
        ptx::mma<Element>(chains[n][step % 2], keys, queries_[n][2 * step],
                          queries_[n][2 * step + 1]);
    }
#pragma unroll
    for (int n = 0; n < kGroups; ++n) {
      const auto& [even, odd] = chains[n];
      scores[2 * n][0] = even.x + odd.x;
      scores[2 * n + 1][0] = even.y + odd.y;
      scores[2 * n][1] = even.z + odd.z;
      scores[2 * n + 1][1] = even.w + odd.w;
    }
  }

  // Returns a bit for each score that is hidden.
  __device__ uint32_t apply_rule(Tile& scores, float (&biases)[kOwnRows], int first_key) const {
    const ScoreRule& rule = task_.rule;
    const auto key = [&](int i) { return first_key + quad() + 8 * i; };
    uint32_t hidden = 0;
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r) {
      int index = own_row(r);
      ptx::compute_now(index);  // or what follows would hold registers through the plain tiles
      const Row row = row_at_(index);
      const Band<int>& band = sequence_.band;
      const Interval visible =
          row.query < band.num_queries() ? band.keys_of(row.query) : Interval{0, 0};
      float added[2] = {};
      if (task_.general)
        load_mask<1>(added, rule.mask, mask_row(task_, sequence_.batch, row), visible, key);
      hide_outside(added, visible, key);
      if (task_.general) {
        for (float& score : scores[r]) score = rule.inner == 0 ? score : tanhf(rule.inner * score);
        biases[r] = add_mask(scores[r], added, rule.gain);
      } else {
        hide_outside(scores[r], visible, key);
      }
      for (int i = 0; i < 2; ++i) hidden |= added[i] == kHidden ? 1U << (2 * r + i) : 0;
    }
    return hidden;
  }

  // Against the peaks so far. False, with nothing changed, if the weights would grow too large.
  __device__ bool try_to_weigh(Tile& weights, const Tile& scores) {
    float totals[kOwnRows];
    bool fits = true;
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r) {
      for (int i = 0; i < 2; ++i)
        weights[r][i] = ptx::exp2(fmaf(scores[r][i] - peaks_[r], task_.rule.rate, shifts_[r]));
      totals[r] = totals_[r] + (weights[r][0] + weights[r][1]);
      fits &= totals[r] <= kMostLaneTotal;
    }
    if (!__all_sync(~0U, fits)) return false;
    for (int r = 0; r < kOwnRows; ++r) totals_[r] = totals[r];
    return true;
  }

  // Against new peaks and shifts, to which it scales all that came before.
  __device__ void reweigh(Tile& weights, const Tile& scores, const float (&biases)[kOwnRows]) {
    const float rate = task_.rule.rate;
    const auto larger = [](float a, float b) { return fmaxf(a, b); };
    float top_biases[kOwnRows];
    for (int r = 0; r < kOwnRows; ++r) top_biases[r] = fmaxf(biases_[r], biases[r]);
    if (task_.general) lanes().reduce(top_biases, larger);
    float tops[2 * kOwnRows];  // the peaks, and then the lanes' totals
    for (int r = 0; r < kOwnRows; ++r) {
      peaks_[r] += biases_[r] - top_biases[r];
      tops[r] = fmaxf(peaks_[r], peak_of(scores[r]) + (biases[r] - top_biases[r]));
      tops[kOwnRows + r] = totals_[r];
    }
    lanes().reduce(tops, larger);
    must_reweigh_ = task_.general && !task_.only_hides;
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r) {
      const float fall = (peaks_[r] - tops[r]) * rate - shifts_[r];
      // A whole number, so that scaling is exact where the peak stays.
      const float shift =
          floorf(kLog2Total - 6 - __log2f(fmaf(tops[kOwnRows + r], ptx::exp2(fall), 2)));
      const float kept = ptx::exp2(fall + shift);
      const float peak = tops[r] + (top_biases[r] - biases[r]);
      for (int i = 0; i < 2; ++i) weights[r][i] = ptx::exp2(fmaf(scores[r][i] - peak, rate, shift));
      totals_[r] = fmaf(totals_[r], kept, weights[r][0] + weights[r][1]);
      peaks_[r] = tops[r];
      biases_[r] = top_biases[r];
      shifts_[r] = shift;
#pragma unroll
      for (int i = 0; i < kDim / 8; ++i) sum_at(r, i) *= kept;
    }
  }

  // Adding 1 to an exponent of all ones carries into the sign.
  __device__ bool are_finite(uint32_t values, const UnseenKeys& unseen) const {
    constexpr uint32_t kExponents = std::is_same_v<Element, __half> ? 0x7c007c00 : 0x7f807f80;
    constexpr uint32_t kOnes = kExponents & ~(kExponents << 1);
    constexpr int kPieces = tile_bytes(kChunkInputs) / (kWarpSize * kVectorBytes);
    uint32_t carries = 0;
#pragma unroll 1
    for (int input = 0; input < kDim; input += kChunkInputs) {
#pragma unroll
      for (int i = 0; i < kPieces; ++i, values += kWarpSize * kVectorBytes) {
        if (unseen.has(i / 2, i % 2 * 4 + own_lane() / 8)) continue;
        const uint4 words = ptx::load_shared(values + own_lane() * kVectorBytes);
        for (const uint32_t word : {words.x, words.y, words.z, words.w})
          carries |= (word & kExponents) + kOnes;
      }
    }
    return !__any_sync(~0U, (carries & 0x80008000) != 0);
  }

  // A weight is the sum of two 16-bit numbers: one would miss the bound where values cancel.
  // `with_care` clears the unseen values, and adds the tile's products apart.
  __device__ void multiply_values(const Tile& weights, uint32_t values, const UnseenKeys& unseen,
                                  bool with_care) {
    uint32_t heads[kGroups][2];
    uint32_t tails[kGroups][2];
#pragma unroll
    for (int n = 0; n < kGroups; ++n) {
      for (int i = 0; i < 2; ++i) {
        const float even = weights[2 * n][i];
        const float odd = weights[2 * n + 1][i];
        const Pair head{{round_pair<Element>(even, odd)}};
        heads[n][i] = ptx::transpose_matrix(head.words[0]);
        tails[n][i] = ptx::transpose_matrix(round_pair<Element>(even - head[0], odd - head[1]));
      }
    }
    const uint32_t first =
        values + swizzled(own_lane() % 8 + own_lane() / 16 * 8, own_lane() / 8 % 2 * kVectorBytes);
    const auto multiply = [&](bool apart) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        uint4 columns = ptx::load_matrices_transposed(at_step(first, step));
        if (apart) {
          const uint32_t low = unseen.pair_mask(0);
          const uint32_t high = unseen.pair_mask(1);
          columns = {columns.x & low, columns.y & low, columns.z & high, columns.w & high};
        }
        for (int n = 0; n < kGroups; ++n) {
          float4& sum = sums_[n][step];
          float4 part = apart ? float4{} : sum;
          ptx::mma<Element>(part, columns, heads[n][0], heads[n][1]);
          ptx::mma<Element>(part, columns, tails[n][0], tails[n][1]);
          sum =
              apart ? float4{sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w} : part;
        }
      }
    };
    with_care ? multiply(true) : multiply(false);
  }

  // Key by key, since a weight of 0 would not stop a hidden NaN.
  __device__ void add_visible_values(const Tile& weights, uint32_t hidden, uint32_t values) {
#pragma unroll 1
    for (int key = 0; key < kWarpKeys; ++key) {
      const int owner = key % 8 * 4 + own_lane() % 4;
      const uint32_t skipped = __shfl_sync(~0U, hidden, owner) >> key / 8;
      float shares[kOwnRows];
      for (int r = 0; r < kOwnRows; ++r)
        shares[r] = __shfl_sync(~0U, key < 8 ? weights[r][0] : weights[r][1], owner);
#pragma unroll
      for (int i = 0; i < kDim / 8; ++i) {
        const float value =
            *ptx::shared_pointer<Element>(values + tile_bytes(i / 8 * kChunkInputs) +
                                          swizzled(key, i % 8 * kVectorBytes + 2 * quad()));
        for (int r = 0; r < kOwnRows; ++r) {
          if ((skipped >> 2 * r & 1) == 0) sum_at(r, i) = fmaf(shares[r], value, sum_at(r, i));
        }
      }
    }
  }

  const AttendTask& task_;
  const DeviceSequence& sequence_;
  const RowAt row_at_;
  const bool is_long_;
  Interval<int> plain_keys_;  // that the band leaves to every row
  const uint16_t* query_rows_[kGroups];
  int query_dims_[kGroups];
  uint32_t queries_[kGroups][2 * kSteps];
  bool must_reweigh_ = true;

  // A score s weighs 2^(rate * (s - bias - peak) + shift).
  float peaks_[kOwnRows];
  float biases_[kOwnRows];
  float shifts_[kOwnRows] = {};
  float totals_[kOwnRows] = {};  // of this lane's weights
  float4 sums_[kGroups][kSteps] = {};
};

}  // namespace onchip::cuda
