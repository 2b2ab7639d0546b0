// Four warps that take 64 queries through an item's keys.
//
// A team is either multiplying or weighing, and the teams take turns at the tensor cores:
//
//   team 0:  | weights 0 * v0, q * k1 | weigh tile 1           | weights 1 * v1, q * k2 |
//   team 1:  | weigh tile 0           | weights 0 * v0, q * k1 | weigh tile 1           |
#pragma once

#include "cuda/prefill/glance.cuh"
#include "cuda/prefill/store.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace onchip::cuda::prefill {

template <class Element, PrefillKernel kKernel>
class Team {
 public:
  __device__ Team(const PrefillParams& p, const Block<kKernel>& block) : p_(p), block_(block) {
    if (block.team() == kKernel.teams - 1) pass_turn();
  }

  // Returns whether this warp's rows are written.
  __device__ bool run(const Item<kKernel>& item) {
    const DeviceSequence& sequence = item.sequence;
    Row first = item.rows_of(p_, block_.team());
    first.query += block_.first_query();
    // Rows past the last follow it where they can, or they would take the slow paths throughout.
    const int num_queries = sequence.band.num_queries();
    const Interval<int> common = sequence.band.common_keys_of(
        {min(first.query, num_queries - 1), min(first.query + kWarpQueries, num_queries)});
    const int midway = item.first_key + (item.end_key - item.first_key + kKernel.keys) /
                                            (2 * kKernel.keys) * kKernel.keys;
    Tile tile;
    MaskGlance<kKernel> glance(p_, sequence, first);
    glance.look_at(item.first_key);

    await_queries();
    await_stage(0);
    await_turn();
    multiply_keys(tile, block_.queries(block_.team()), 0);
    pass_turn();
    ptx::wgmma_wait(tile.values);
    OwnRows rows;
#pragma unroll 1
    for (int key = item.first_key;;) {
      free_stage();
      const int next = key + kKernel.keys;
      if (next >= item.end_key) free(block_.queries_free(block_.team()));
      if (key == midway) rows.mark_midway();
      // Found anew, or every step's operand would hold registers throughout.
      const uint32_t queries = ptx::uniform(block_.queries(block_.team()));
      weigh(rows, tile, sequence, first, key, common.holds({key, next}), glance.kept());
      await_stage(0);
      if (next >= item.end_key) break;
      key = next;
      glance.look_at(key);
      await_stage(1);
      await_turn();
      multiply_values(rows);
      multiply_keys(tile, queries, 1);
      pass_turn();
      ptx::wgmma_wait<1>(rows.sums);
      free_stage();
      ptx::wgmma_wait(tile.values);
    }
    await_turn();
    multiply_values(rows);
    pass_turn();
    ptx::wgmma_wait(rows.sums);
    free_stage();

    const TilePlace place{first.query, 0};
    if (!rows.finish({place.query(0) < num_queries, place.query(1) < num_queries}) ||
        !sequence.is_valid ||
        item.end_key - item.first_key > most_prefill_keys(std::is_same_v<Element, __half>))
      return false;
    store_rows(p_, sequence, first, rows, block_.staging());
    return true;
  }

  // Returns once no team uses the ring.
  __device__ void leave() const {
    if (block_.team() == 0) await_turn();
    ptx::sync_first(kKernel.teams * kGroupThreads);
  }

 private:
  using OwnRows = Rows<Element, kKernel>;
  using Tile = typename OwnRows::Tile;
  static constexpr int kSteps = kKernel.dim / 16;
  static constexpr int kChunkSteps = kChunkInputs / 16;
  static constexpr int kFirstTurn = 2;  // among the named barriers

  __device__ void await_turn() const { ptx::await(kFirstTurn + block_.team(), 2 * kGroupThreads); }

  __device__ void pass_turn() const {
    const int next = block_.team() + 1;
    ptx::signal(kFirstTurn + (next == kKernel.teams ? 0 : next), 2 * kGroupThreads);
  }

  __device__ RingCursor<kKernel> ahead(int distance) const { return {cursor_.count + distance}; }

  __device__ void await_stage(int distance) const {
    block_.stage_ready(ahead(distance).stage()).wait(ahead(distance).parity());
  }

  __device__ static void free(Barrier barrier) {
    if (ptx::elect_one()) barrier.arrive();
  }

  __device__ void free_stage() {
    free(block_.stage_free(cursor_.stage()));
    ++cursor_.count;
  }

  // Where 16 inputs lie in a stack of chunks of so many tokens.
  __device__ static int step_offset(int step, int num_tokens) {
    return step / kChunkSteps * num_tokens * kChunkBytes + step % kChunkSteps * 32;
  }

  __device__ void await_queries() {
    block_.queries_ready(block_.team()).wait(query_parity_);
    query_parity_ ^= 1;
  }

  __device__ void multiply_keys(Tile& tile, uint32_t queries, int distance) const {
    const uint32_t keys = block_.stage(ahead(distance).stage());
    const auto multiply = [&]<bool kAdds>(int step, std::bool_constant<kAdds>) {
      ptx::wgmma<Element, kAdds, kKernel.keys>(
          tile.values[0], tile.values[1],
          ptx::swizzled_operand(queries, step_offset(step, kTileQueries)),
          ptx::swizzled_operand(keys, step_offset(step, kKernel.keys)));
    };
    if (distance == 0) ptx::wgmma_fence();
    multiply(0, std::false_type{});
#pragma unroll
    for (int step = 1; step < kSteps; ++step) multiply(step, std::true_type{});
    ptx::wgmma_commit();
  }

  // `is_whole` says that the band hides nothing here.
  __device__ void weigh(OwnRows& rows, Tile& tile, const DeviceSequence& sequence, Row first,
                        int key, bool is_whole, Kept kept) const {
    if (kept == Kept::kNone) return rows.weigh_nothing();
    if (kept == Kept::kAll && is_whole) {
      tile.leave_as_products();
    } else {
      const auto row_of = [&](int query) {
        return mask_row(p_, sequence.batch,
                        {min(query, sequence.band.num_queries() - 1), first.head});
      };
      tile.apply(p_.rule, sequence.band, {first.query, key}, is_whole, row_of, [] {});
    }
    rows.weigh(tile, p_.rule.rate, kKernel.general && !p_.only_hides);
  }

  __device__ void multiply_values(OwnRows& rows) const {
    constexpr int kColumns = kKernel.dim < ptx::kWgmmaColumns ? kKernel.dim : ptx::kWgmmaColumns;
    constexpr int kStackBytes = kKernel.keys * kChunkBytes;
    const uint32_t values = block_.stage(cursor_.stage());
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < OwnRows::kSteps; ++step) {
#pragma unroll
      for (int column = 0; column < kKernel.dim; column += kColumns) {
        const int offset = column / kChunkInputs * kStackBytes + step * 16 * kChunkBytes;
        ptx::wgmma<Element, true, kColumns, true>(
            rows.sums[0] + column / kQuadLanes, rows.sums[1] + column / kQuadLanes,
            rows.weights[step], ptx::transposed_operand(values, offset, kStackBytes));
      }
    }
    ptx::wgmma_commit();
  }

  const PrefillParams& p_;
  const Block<kKernel>& block_;
  RingCursor<kKernel> cursor_;  // the oldest stage that this warp has not freed
  uint32_t query_parity_ = 0;
};

}  // namespace onchip::cuda::prefill
