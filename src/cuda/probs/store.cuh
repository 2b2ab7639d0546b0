// Writes a warp's probabilities, through spans in shared memory.
//
// The copy engine accepts a span only as fast as it can send it, which holds the warp up. Filled
// spans therefore wait until the warp calls send(), while its next product runs.
#pragma once

#include "cuda/probs/block.cuh"
#include "cuda/probs/span.cuh"
#include "cuda/ptx/cache.cuh"

namespace onchip::cuda {

template <class Element>
class SpanWriter {
 public:
  __device__ explicit SpanWriter(const ProbsBlock& block) : p_(block.p), block_(block) {}

  // Comes after a send().
  template <int kCount>
  __device__ void store(const float (&weights)[kThreadRows][kCount],
                        const float (&factors)[kThreadRows], int head, const TilePlace& place) {
    start_at(head, place);
#pragma unroll
    for (int first = 0; first < kCount; first += kSpanValues) {
      fill_next([&](int r, int i) {
        const float* two = &weights[r][first + i];
        return round_pair<Element>(two[0] * factors[r], two[1] * factors[r]);
      });
    }
  }

  __device__ void store_zeros(int num_keys, int head, const TilePlace& place) {
    send();
    start_at(head, place);
#pragma unroll 1
    for (; num_keys > 0; num_keys -= kSpanKeys) fill_next([](int, int) { return 0U; });
    send();
  }

  __device__ void send() {
    if (num_filled_ == 0) return;
    isa::fence_proxy_async(isa::space_shared);
    __syncwarp();
    const HeadIndex index(p_, head_);
    const int num_keys = num_filled_ * kSpanKeys;
    if (ptx::elect_one()) {  // always the same lane, so its groups are the ones to wait for
#pragma unroll 1
      for (int key = 0; key < num_keys; key += kChunkInputs) {
        ptx::store_box(
            &p_.out_map, int4{place_.first_key + key, place_.first_query, index.head, index.batch},
            span(0) + span_offset(0, key), ptx::l2_policy(/*read_once=*/p_.out_outgrows_cache));
      }
      isa::cp_async_bulk_commit_group();
    }
    place_.first_key += num_keys;
    num_filled_ = 0;
  }

  // Shared memory must outlive the copies that read it.
  __device__ void finish() {
    send();
    await_spans();
  }

 private:
  static constexpr int kSpanValues = kSpanKeys / kQuadLanes;

  __device__ uint32_t span(int index) const { return block_.span(block_.warp, index); }

  __device__ static void await_spans() {
    isa::cp_async_bulk_wait_group_read(isa::n32_t<0>{});
    __syncwarp();
  }

  __device__ void start_at(int head, const TilePlace& place) {
    head_ = head;
    place_ = place;
  }

  // `pair(r, i)` is the thread's values i and i + 1 of its row r.
  template <class Pair>
  __device__ void fill_next(Pair pair) {
    const int num_rows = p_.rule.band.num_queries() - place_.first_query;
    const int num_keys = p_.num_keys - place_.first_key - num_filled_ * kSpanKeys;
    if (num_rows <= 0 || num_keys <= 0) return;
    if (num_filled_ == p_.plan.num_spans) send();
    await_spans();
    const int lane = TilePlace::lane();
    const uint32_t row = span(num_filled_) + span_offset(lane % 16, lane / 16 * 8);
#pragma unroll
    for (int i = 0; i < kSpanValues; i += 4) {
      ptx::store_matrices(further_in_span(row, 0, i * kQuadLanes),
                          {pair(0, i), pair(1, i), pair(0, i + 2), pair(1, i + 2)});
    }
    if (p_.out_is_aligned) {
      ++num_filled_;
      return;
    }
    const int64_t offset = out_offset(p_, head_, place_);
    __syncwarp();
    store_unaligned(span(0), {static_cast<uint16_t*>(p_.out) + offset, p_.out_strides, num_rows,
                              min(num_keys, kSpanKeys)});
    place_.first_key += kSpanKeys;
  }

  const ProbsParams& p_;
  const ProbsBlock& block_;
  int head_ = 0;
  TilePlace place_{};  // of the first span
  int num_filled_ = 0;
};

}  // namespace onchip::cuda
