// RMSNorm of a streamed x, with no pass over it beforehand.
//
// The consumers multiply x by the norm's weights as they load it. One more warp, the measurer, adds
// up its squares meanwhile, and each token's factor is applied to the finished sums.
#pragma once

#include "cuda/device/fragment.cuh"
#include "cuda/linear/block.cuh"
#include "cuda/ptx/mma.cuh"

namespace onchip::cuda {

// Where a lane points ldmatrix for the weights of the block's first 32 inputs. All tokens share
// them.
__device__ inline uint32_t norm_row(const LinearParams& p, const Block& block) {
  return block.shared + p.plan.norm_offset + block.lane / 8 * kVectorBytes;
}

template <class Element>
__device__ uint4 weighted(uint4 x, uint4 weights) {
  using Pair = typename Format<Element>::Pair;
  const auto times = [](const uint32_t& a, const uint32_t& b) {
    const Pair product =
        __hmul2(reinterpret_cast<const Pair&>(a), reinterpret_cast<const Pair&>(b));
    return reinterpret_cast<const uint32_t&>(product);
  };
  return {times(x.x, weights.x), times(x.y, weights.y), times(x.z, weights.z),
          times(x.w, weights.w)};
}

__device__ inline void init_norm(const LinearParams& p, const Block& block) {
  block.norm_ready().init(1);
  block.factors_ready().init(kWarpSize);
  block.squares_full().init(1);
  block.squares_full().arrive_expecting(p.plan.cluster_size * kSquaresBytes);
}

template <class Tile>
class Measurer {
 public:
  __device__ Measurer(const LinearParams& p, const Block& block) : p_(p), block_(block) {}

  // Returns once the preceding kernel, which may write the weights, has ended.
  __device__ void fetch_weights() const {
    const int first = block_.units.begin * kUnitSlots;
    const int num_bytes = 2 * max(min(block_.units.size * kUnitSlots, p_.k - first), 0);
    const char* from = p_.norm.weights.data + 2 * first;
    const uint32_t to = block_.shared + p_.plan.norm_offset;
    // Past k, x arrives as zeros, and must not meet a NaN.
    const int past_k = num_bytes + block_.lane * kVectorBytes;
    if (past_k < block_.units.size * kUnitRowBytes) *ptx::shared_pointer<uint4>(to + past_k) = {};
    __syncwarp();
    if (ptx::elect_one()) {
      const uint64_t policy = ptx::l2_policy(/*read_once=*/false);
      if (num_bytes > 0) ptx::bulk_prefetch_l2(from, num_bytes, policy);
      block_.norm_ready().arrive_expecting(num_bytes);
      ptx::wait_for_preceding_kernel();
      if (num_bytes > 0) ptx::bulk_copy(to, from, num_bytes, block_.norm_ready().address, policy);
    }
    __syncwarp();
  }

  __device__ void add_squares() {
    const LinearPlan& plan = p_.plan;
    block_.norm_ready().wait(0);
    Cursor next;
#pragma unroll 1
    for (int first = 0; first < block_.units.size;
         first += plan.teams, next.advance(plan.num_stages)) {
      block_.x_ready(next.stage).wait(next.parity);
      uint32_t x = block_.x() + next.stage * plan.x_stage_bytes;
      const int end = min(first + plan.teams, block_.units.size);
#pragma unroll 2
      for (int unit = first; unit < end; ++unit, x += plan.x_unit_bytes) add_unit(x, unit);
      if (first + plan.num_stages * plan.teams < block_.units.size)
        block_.stage_free(next.stage).arrive_after_loads();
    }
  }

  // An infinite factor has the token done again, like any sum that is not finite. NaN stays.
  __device__ void publish_factors() const {
    const float2 own = {own_token([](const Sums& sums, int i) { return sums.squares[i]; }, 2),
                        own_token([](const Sums& sums, int) { return sums.products; }, 1)};
    const float2 total = p_.plan.cluster_size > 1 ? sum_over_cluster(own) : own;
    const float mean = fmaf(total.x, p_.per_input, p_.eps);
    const bool keeps_digits = std::is_same_v<Element, __nv_bfloat16> || total.x == 0 ||
                              total.y * p_.per_input >= kLeastMeanProduct;
    const bool is_right = keeps_digits && 1e-30F <= mean && mean <= 1e37F;
    if (block_.lane < kMaxBlockTokens)
      block_.factors()[block_.lane] = is_right || isnan(mean) ? rsqrtf(mean) : INFINITY;
    block_.factors_ready().arrive();
  }

 private:
  using Element = typename Tile::Element;

  // Below this mean square, weighted inputs lose digits among fp16's subnormals. A quarter of them
  // is enough for a lower bound.
  static constexpr float kLeastMeanProduct = 0x1p-29F;

  // Tokens times their transpose: the diagonal has their squares.
  struct Sums {
    float4 squares[2];
    float4 products;
  };

  __device__ static void add_square(float4& sum, uint32_t low, uint32_t high) {
    ptx::mma<Element>(sum, {low, low, high, high}, low, high);
  }

  __device__ void add_unit(uint32_t x, int unit) {
#pragma unroll
    for (int t = 0; t < Tile::kTokenTiles; ++t) {
#pragma unroll
      for (int i = 0; i < kUnitSteps / 2; ++i) {
        const uint4 inputs =
            ptx::load_matrices(streamed_x_row(p_.plan, block_, x, i) + t * kSwizzleBytes);
        add_square(sums_[t].squares[0], inputs.x, inputs.y);
        add_square(sums_[t].squares[1], inputs.z, inputs.w);
        if (i > 0 || std::is_same_v<Element, __nv_bfloat16>) continue;
        const uint4 products = weighted<Element>(
            inputs, ptx::load_matrices(norm_row(p_, block_) + unit * kUnitRowBytes));
        add_square(sums_[t].products, products.x, products.y);
        add_square(sums_[t].products, products.z, products.w);
      }
    }
  }

  // Lanes i and 16 + i get token i's entry of the sum of `count` matrices.
  template <class Matrix>
  __device__ float own_token(Matrix matrix, int count) const {
    const int token = block_.lane % kTileTokens;
    float result = 0;
#pragma unroll
    for (int t = 0; t < Tile::kTokenTiles; ++t) {
      float diagonal = 0;
      for (int i = 0; i < count; ++i)
        diagonal += block_.lane / 4 % 2 == 0 ? matrix(sums_[t], i).x : matrix(sums_[t], i).y;
      diagonal = __shfl_sync(~0U, diagonal, 4 * token + token / 2);
      if (t == 0 || block_.lane / kTileTokens % 2 == 1) result = diagonal;
    }
    return result;
  }

  // Every block has an inbox, laid out as [rank][token].
  __device__ float2 sum_over_cluster(float2 own) const {
    const uint32_t inbox =
        block_.shared + p_.plan.squares_offset + block_.lane % kMaxBlockTokens * sizeof(float2);
#pragma unroll 1
    for (int rank = block_.lane / kMaxBlockTokens; rank < p_.plan.cluster_size; rank += 2) {
      const uint32_t words[] = {__float_as_uint(own.x), __float_as_uint(own.y)};
      isa::st_async(
          ptx::shared_pointer<uint32_t>(ptx::in_block(inbox + block_.rank * kSquaresBytes, rank)),
          words, Barrier{ptx::in_block(block_.squares_full().address, rank)}.word());
    }
    __syncwarp();
    block_.squares_full().wait(0);
    float2 total = {};
#pragma unroll 1
    for (int rank = 0; rank < p_.plan.cluster_size; ++rank) {
      const float2 part = *ptx::shared_pointer<float2>(inbox + rank * kSquaresBytes);
      total = {total.x + part.x, total.y + part.y};
    }
    return total;
  }

  const LinearParams& p_;
  const Block& block_;
  Sums sums_[Tile::kTokenTiles] = {};
};

// An even row and the next for one token, from device memory, slowly and with no limit of range.
template <class Element, int kRunSteps>
__device__ float2 redo_normed(const LinearParams& p, int row, int token) {
  const int quad = row % kTileRows / 2;
  const char* record = p.w.records + int64_t{row / kTileRows} * p.w.record_bytes;
  const auto* x = reinterpret_cast<const Element*>(address_in(p.x, token, 0));
  const auto* weights = reinterpret_cast<const Element*>(p.norm.weights.data);
  using Real = std::conditional_t<std::is_same_v<Element, __half>, float, double>;
  constexpr int kPiece = kVectorBytes / 2;
  Real sums[2] = {};
  Real squares = 0;
#pragma unroll 1
  for (int first = 0; first < p.k; first += kPiece) {
    const int slot = first % kUnitSlots;
    if (slot == 0 && first > 0) record += int64_t{p.plan.num_tiles} * p.w.record_bytes;
    const int run = slot / (kRunSteps * kStepSlots);
    const int zeros = p.has_zeros ? record[p.w.zeros_offset + run * kRunZeroBytes + quad] : kEights;
    const auto values = Packet<Element, kPiece>::at(x + first);
    const auto gains = Packet<Element, kPiece>::at(weights + first);
    Real parts[2] = {};
    Real own_squares = 0;
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      const uint32_t word = reinterpret_cast<const uint32_t*>(
                                record)[code_word(slot / kStepSlots, code_lane(2 * quad, i))] >>
                            4 * code_nibble(0, slot);
      const Real value = values[i];
      own_squares += value * value;
      for (int odd = 0; odd < 2; ++odd) {
        const int code = word >> 4 * code_nibble(odd, i) & 0xf;
        parts[odd] += value * gains[i] * (code - (zeros >> 4 * odd & 0xf));
      }
    }
    squares += own_squares;
    for (int odd = 0; odd < 2; ++odd) {
      sums[odd] += parts[odd] * load_real(record + kCodeBytes + run * p.w.scales.run_bytes +
                                              (2 * quad + odd) * p.w.scales.element_bytes,
                                          p.w.scales.dtype);
    }
  }
  const double factor = rms_factor(squares, p.norm) / Format<Element>::kGain;
  return {static_cast<float>(sums[0] * factor), static_cast<float>(sums[1] * factor)};
}

// Applies the factors, and then the bias, to a thread's share of a fragment.
template <class Tile>
__device__ float4 finish_norm(const LinearParams& p, const Block& block, float4 sum, int row,
                              int token) {
  using Element = typename Tile::Element;
  const float2 factors = *reinterpret_cast<const float2*>(block.factors() + token);
  sum = {sum.x * factors.x, sum.y * factors.y, sum.z * factors.x, sum.w * factors.y};
  if (__builtin_expect(!isfinite(sum.x + sum.y + sum.z + sum.w), false)) {
#pragma unroll 1
    for (int second = 0; second < min(2, p.m - token); ++second) {
      if (isfinite(second == 0 ? sum.x + sum.z : sum.y + sum.w) ||
          isnan(second == 0 ? factors.x : factors.y))
        continue;
      const float2 rows = redo_normed<Element, Tile::kRunSteps>(p, row, token + second);
      sum =
          second == 0 ? float4{rows.x, sum.y, rows.y, sum.w} : float4{sum.x, rows.x, sum.z, rows.y};
    }
  }
  if (p.bias.data == nullptr) return sum;
  const float even = load_real(p.bias, 0, row) / Format<Element>::kGain;
  const float odd = load_real(p.bias, 0, min(row + 1, p.n - 1)) / Format<Element>::kGain;
  add_to(sum, {even, even, odd, odd});
  return sum;
}

}  // namespace onchip::cuda
