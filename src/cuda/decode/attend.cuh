// A warp's attention over its tiles. It keeps each row's weighted mean of the values, and not their
// sum, which could overflow.
#pragma once

#include "cuda/decode/schedule.cuh"
#include "cuda/device/score_tile.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/shared.cuh"

namespace onchip::cuda::decode {

using Stats = RowStats<true>;

// Adds `part` to `whole`, and returns the share that was there before.
__device__ inline float absorb(Stats& whole, const Stats& part, float rate) {
  whole.raise_to(part, rate);
  const float before = whole.sum;
  whole.sum += part.sum * part.factor_in(whole, rate);
  return before * whole.reciprocal();
}

template <class Element, int kValueDim>
class Attender {
 public:
  __device__ Attender(const DecodeParams& p, Item item, const Band<int>& band) : p_(p) {
    for (int r = 0; r < kThreadRows; ++r) {
      const bool exists = row_of(r) < item.num_rows(p);
      const auto [query, head] = item.row(p, exists ? row_of(r) : 0);
      visible_[r] = exists ? band.keys_of(query) : Interval{0, 0};
      mask_rows_[r] = item.sequence * p.mask_strides.batch + head * p.mask_strides.head +
                      query * p.mask_strides.row;
    }
  }

  __device__ void add_tile(uint32_t stage, int first_key) {
    Tile weights;
    Tile added;
    multiply_keys(weights, stage);
    weigh(weights, added, first_key);
    const uint32_t values = stage + kDecodeTileKeys * p_.plan.key_pitch;
    if (are_finite(values)) {
      multiply_values(weights, values);
    } else {
      add_visible_values(weights, added, values);
    }
  }

  // As a part, in shared memory. One that is not valid makes NaN of its rows.
  __device__ void save(float* part, bool is_valid) const {
#pragma unroll
    for (int r = 0; r < kThreadRows; ++r) {
      if (row_of(r) >= p_.plan.part_rows) continue;
      float* row = part + row_of(r) * p_.plan.row_floats;
      if (lane() % kQuadLanes == 0) {
        *reinterpret_cast<float4*>(row) = {stats_[r].peak, is_valid ? stats_[r].sum : NAN,
                                           stats_[r].bias, 0};
      }
#pragma unroll
      for (int n = 0; n < kValueDim / 8; ++n) {
        const float2 pair =
            r == 0 ? float2{means_[n].x, means_[n].y} : float2{means_[n].z, means_[n].w};
        if (8 * n < p_.value_dim) {
          *reinterpret_cast<float2*>(row + 4 + 8 * n + first_column()) = {pair.x / kGain,
                                                                          pair.y / kGain};
        }
      }
    }
  }

 private:
  static constexpr int kCount = kDecodeTileKeys / kQuadLanes;
  using Tile = float[kThreadRows][kCount];
  using Pair = Packet<Element, 2>;
  // Keeps the weights of a long row out of fp16's subnormals.
  static constexpr float kGain = std::is_same_v<Element, __half> ? 0x1p14F : 1;

  __device__ static int row_of(int r) { return lane() / kQuadLanes + 8 * r; }
  __device__ static int first_column() { return lane() % kQuadLanes * 2; }

  __device__ void multiply_keys(Tile& scores, uint32_t keys) const {
    const int pitch = p_.plan.key_pitch;
    const uint32_t q = ptx::shared_base() + lane() % 16 * pitch + lane() / 16 * kVectorBytes;
    const uint32_t k =
        keys + (lane() % 8 + lane() / 16 * 8) * pitch + lane() / 8 % 2 * kVectorBytes;
    float4 low = {};
    float4 high = {};
#pragma unroll 4
    for (int input = 0; input < p_.key_dim; input += 16) {
      const uint4 queries = ptx::load_matrices(q + 2 * input);
      const uint4 some_keys = ptx::load_matrices(k + 2 * input);
      ptx::mma<Element>(low, queries, some_keys.x, some_keys.y);
      ptx::mma<Element>(high, queries, some_keys.z, some_keys.w);
    }
    const Tile found = {{low.x, low.y, high.x, high.y}, {low.z, low.w, high.z, high.w}};
    for (int i = 0; i < kThreadRows * kCount; ++i)
      scores[i / kCount][i % kCount] = found[i / kCount][i % kCount];
  }

  // Turns products into their shares of the rows so far, and shrinks the means to make room.
  __device__ void weigh(Tile& scores, Tile& added, int first_key) {
    const ScoreRule& rule = p_.rule;
    const auto key = [&](int i) { return first_key + first_column() + TilePlace::key_step(i); };
    Stats own[kThreadRows];
#pragma unroll
    for (int r = 0; r < kThreadRows; ++r) {
      load_mask<1>(added[r], rule.mask, mask_rows_[r], visible_[r], key);
      hide_outside(added[r], visible_[r], key);
      if (rule.inner != 0) {
        for (float& score : scores[r]) score = tanhf(rule.inner * score);
      }
      own[r].bias = add_mask(scores[r], added[r], rule.gain);
      own[r].peak = peak_of(scores[r]);
      for (float& score : scores[r])
        own[r].sum += score = ptx::exp2((score - own[r].peak) * rule.rate);
    }
    Stats tile[kThreadRows];
    Stats::merge_across(own, tile, TilePlace::quad(), rule.rate);
    float kept[kThreadRows];
#pragma unroll
    for (int r = 0; r < kThreadRows; ++r) {
      kept[r] = absorb(stats_[r], tile[r], rule.rate);
      const float factor = kGain * own[r].factor_in(stats_[r], rule.rate) * stats_[r].reciprocal();
      for (float& score : scores[r]) score *= factor;
    }
#pragma unroll
    for (float4& mean : means_)
      mean = {mean.x * kept[0], mean.y * kept[0], mean.z * kept[1], mean.w * kept[1]};
  }

  // Two lanes take each key. Adding 1 to an exponent of all ones carries into the sign.
  __device__ bool are_finite(uint32_t values) const {
    constexpr uint32_t kExponents = std::is_same_v<Element, __half> ? 0x7c007c00 : 0x7f807f80;
    constexpr uint32_t kOnes = kExponents & ~(kExponents << 1);
    const uint32_t row = values + lane() % 16 * p_.plan.value_pitch + lane() / 16 * kVectorBytes;
    uint32_t carries = 0;
#pragma unroll
    for (int input = 0; input < kValueDim; input += 16) {
      if (input >= p_.value_dim) break;
      const uint4 words = ptx::load_shared(row + 2 * input);
      for (const uint32_t word : {words.x, words.y, words.z, words.w})
        carries |= (word & kExponents) + kOnes;
    }
    return !__any_sync(~0U, (carries & 0x80008000) != 0);
  }

  // A weight is the sum of two 16-bit numbers: one would miss the bound where values cancel.
  __device__ void multiply_values(const Tile& weights, uint32_t values) {
    uint32_t heads[4];
    uint32_t tails[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* two = &weights[i % 2][i / 2 * 2];
      const Pair rounded{{heads[i] = round_pair<Element>(two[0], two[1])}};
      tails[i] = round_pair<Element>(two[0] - rounded[0], two[1] - rounded[1]);
    }
    const uint32_t row = values + lane() % 16 * p_.plan.value_pitch + lane() / 16 * kVectorBytes;
#pragma unroll
    for (int n = 0; n < kValueDim / 8; n += 2) {
      if (8 * n >= p_.value_dim) break;
      const uint4 columns = ptx::load_matrices_transposed(row + n * kVectorBytes);
      for (const uint4 part : {uint4{heads[0], heads[1], heads[2], heads[3]},
                               uint4{tails[0], tails[1], tails[2], tails[3]}}) {
        ptx::mma<Element>(means_[n], part, columns.x, columns.y);
        ptx::mma<Element>(means_[n + 1], part, columns.z, columns.w);
      }
    }
  }

  // Key by key, since a weight of 0 would not stop a hidden NaN.
  __device__ void add_visible_values(const Tile& weights, const Tile& added, uint32_t values) {
#pragma unroll 1
    for (int key = 0; key < kDecodeTileKeys; ++key, values += p_.plan.value_pitch) {
      float shares[kThreadRows] = {};
#pragma unroll
      for (int r = 0; r < kThreadRows; ++r) {
        for (int i = 0; i < kCount; ++i) {
          if (i == key / 8 * 2 + key % 2) shares[r] = added[r][i] == kHidden ? -1 : weights[r][i];
        }
        shares[r] = __shfl_sync(~0U, shares[r], key % 8 / 2, kQuadLanes);
      }
#pragma unroll
      for (int n = 0; n < kValueDim / 8; ++n) {
        if (8 * n >= p_.value_dim) break;
        const Pair pair = *ptx::shared_pointer<Pair>(values + 2 * (8 * n + first_column()));
        float4& mean = means_[n];
        if (shares[0] != -1)
          mean = {fmaf(shares[0], pair[0], mean.x), fmaf(shares[0], pair[1], mean.y), mean.z,
                  mean.w};
        if (shares[1] != -1)
          mean = {mean.x, mean.y, fmaf(shares[1], pair[0], mean.z),
                  fmaf(shares[1], pair[1], mean.w)};
      }
    }
  }

  const DecodeParams& p_;
  Interval<int> visible_[kThreadRows];
  int64_t mask_rows_[kThreadRows];
  Stats stats_[kThreadRows];
  float4 means_[kValueDim / 8] = {};
};

}  // namespace onchip::cuda::decode
