// x * norm in shared memory, as a sum of two 16-bit terms.
//
// Each token is scaled by a power of two that puts its largest value near the top of the range, so
// that neither term overflows or vanishes. The scale and 1 / rms are applied to the finished sums.
#pragma once

#include <cfloat>

#include "cuda/ptx/cache.cuh"
#include "cuda/ptx/shared.cuh"
#include "cuda/tokens/head_params.h"
#include "cuda/tokens/octet.cuh"

namespace onchip::cuda::head {

template <class Element>
class Terms {
 public:
  __device__ explicit Terms(const Params& p) : p_(p), num_parts_(max(kWarps / p.num_tokens, 1)) {}

  __device__ void choose_scales() const {
    for_each_part([&](int token, int part) { measure(token, part); });
    __syncthreads();  // every part is measured
    if (threadIdx.x < p_.num_tokens) merge_parts(threadIdx.x);
  }

  // The chunk that begins at column `first`, with zeros past K.
  __device__ void stage(int first) const {
    __syncthreads();  // the scales are known, and the last chunk has been read
    for_each_part([&](int token, int part) {
      const float scale = header().scales[token];
      for_each_octet(part, p_.chunk_cols, [&](int col) {
        float values[kOctet];
        read(token, first + col,
             [&](int i, float x, float weight) { values[i] = x * scale * weight; });
        *fragment(token, col, 0) = split(values);
        *fragment(token, col, 1) = split(values + kOctet / 2);
      });
    });
    __syncthreads();  // the chunk is whole
  }

  // The A operand for half of the octet at `col` of the chunk: rows 0 to 7 are the tokens' high
  // terms, and rows 8 to 15 their low terms.
  __device__ uint4* fragment(int token, int col, int half) const {
    constexpr int kLanes = kPieceCols / kOctet;
    const uint32_t row = ptx::shared_base() + sizeof(Header) + token * token_bytes(p_.chunk_cols);
    return ptx::shared_pointer<uint4>(row) + (col / kPieceCols * 2 + half) * kLanes +
           col % kPieceCols / kOctet;
  }

  __device__ float factor(int token) const { return header().factors[token]; }

 private:
  static constexpr bool kIsHalf = std::is_same_v<Element, __half>;
  static constexpr int kPeakExponent = kIsHalf ? 14 : 0;
  // Counting smaller weights as this keeps x * scale finite.
  static constexpr float kLeastWeight = 0x1p-100F;
  using Square = std::conditional_t<kIsHalf, float, double>;  // with room for any element's

  __device__ static Header& header() { return *ptx::shared_pointer<Header>(ptx::shared_base()); }

  __device__ bool has_norm() const { return p_.norm.weights.data != nullptr; }

  // Few tokens are each shared among several warps.
  template <class Visit>
  __device__ void for_each_part(const Visit& visit) const {
#pragma unroll 1
    for (int index = warp_index(); index < p_.num_tokens * num_parts_; index += kWarps)
      visit(index / num_parts_, index % num_parts_);
  }

  template <class Visit>
  __device__ void for_each_octet(int part, int cols, const Visit& visit) const {
#pragma unroll 1
    for (int col = part * kWarpCols + lane_index() * kOctet; col < cols;
         col += num_parts_ * kWarpCols)
      visit(col);
  }

  template <class Visit>
  __device__ void read(int token, int col, const Visit& visit) const {
    const Octet weights(p_.norm.weights, 0, col, has_norm() ? p_.k : 0, 1);
    const Octet x(p_.x, token, col, p_.k, 0);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) visit(i, x[i], weights[i]);
  }

  __device__ void measure(int token, int part) const {
    for_each_octet(part, p_.k, [&](int col) {  // or each would wait for L2 in turn
      ptx::prefetch_l1(address_in(p_.x, token, col));
      if (has_norm()) ptx::prefetch_l1(address_in(p_.norm.weights, 0, col));
    });
    Square squares = 0;
    float peak = 0;
    for_each_octet(part, p_.k, [&](int col) {
      read(token, col, [&](int /*i*/, float x, float weight) {
        squares += Square{x} * x;
        peak = fmaxf(peak, fabsf(x) * fmaxf(fabsf(weight), kLeastWeight));
      });
    });
    // Floats that are not negative are in the order of their bits.
    const Magnitude whole{sum_over_warp(squares),
                          __uint_as_float(__reduce_max_sync(~0U, __float_as_uint(peak)))};
    if (lane_index() == 0) header().parts[token * num_parts_ + part] = whole;
  }

  __device__ void merge_parts(int token) const {
    Magnitude whole{0, FLT_MIN};
    for (int part = 0; part < num_parts_; ++part) {
      const Magnitude each = header().parts[token * num_parts_ + part];
      whole = {whole.squares + each.squares, fmaxf(whole.peak, each.peak)};
    }
    constexpr int kMost = FLT_MAX_EXP - 2;  // both the scale and its inverse are normal
    const int shift = min(max(kPeakExponent - ilogbf(fminf(whole.peak, FLT_MAX)), -kMost), kMost);
    const double gain = has_norm() ? rms_factor(whole.squares, p_.norm) : 1;
    header().scales[token] = ldexpf(1, shift);
    header().factors[token] = static_cast<float>(gain * ldexpf(1, -shift));
  }

  // Of four values.
  __device__ static uint4 split(const float* values) {
    const auto terms = [](float first, float second) {
      const Packet<Element, 2> high{{round_pair<Element>(first, second)}};
      return uint2{high.words[0], round_pair<Element>(first - high[0], second - high[1])};
    };
    const uint2 left = terms(values[0], values[1]);
    const uint2 right = terms(values[2], values[3]);
    return {left.x, left.y, right.x, right.y};
  }

  const Params& p_;
  const int num_parts_;
};

}  // namespace onchip::cuda::head
