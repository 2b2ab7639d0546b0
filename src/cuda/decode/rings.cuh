// The two ways in which a warp streams its tiles through its ring in shared memory. All the warps
// of a block go through the same rounds.
#pragma once

#include "cuda/attention/tile_loader.cuh"
#include "cuda/decode/schedule.cuh"
#include "cuda/device/barrier.cuh"
#include "cuda/ptx/cache.cuh"

namespace onchip::cuda::decode {

// What outlasts a segment.
template <int kDim>
struct Block {
  const DecodeParams& p;
  const uint32_t shared = ptx::uniform(ptx::shared_base());
  const int warp = ptx::uniform(threadIdx.x / kWarpSize);
  Cursor cursor;

  __device__ uint32_t ring(int of) const { return shared + of * p.plan.ring_bytes; }
  __device__ uint32_t tile(int of) const { return ring(of) + cursor.stage * 2 * tile_bytes(kDim); }
  __device__ Barrier landed(int of, int stage) const {
    return {shared + p.plan.barriers_offset + 8 * (of * kMaxDecodeStages + stage)};
  }

  __device__ void meet_team() const { p.plan.team_warps == 1 ? __syncwarp() : __syncthreads(); }

  __device__ Interval<int> own_keys(Interval<int> keys) const {
    return {keys.begin + warp * kWarpKeys, keys.end};
  }
};

// For any page size, and any GPU.
template <int kDim>
class RowRing {
 public:
  static constexpr bool kGuesses = false;

  __device__ static void open(const Block<kDim>& /*block*/) {}

  __device__ RowRing(Block<kDim>& block, const Segment& segment)
      : block_(block),
        loader_(block.p, segment.place, block.own_keys(segment.keys), block.p.plan.round_keys) {}

  __device__ void await_round() const {
    ptx::wait_for_copies<kRowRingStages - 1>();
    block_.meet_team();  // every lane's copies have landed
  }

  __device__ void await_tile(int /*warp*/) const {}

  __device__ void refill() {
    loader_.copy_next(block_.tile(block_.warp));
    block_.cursor.advance(kRowRingStages);
  }

  __device__ void close() const {}

  __device__ bool met_bad_page() const { return loader_.met_bad_page(); }

 private:
  Block<kDim>& block_;
  TileLoader<kDim> loader_;
};

// Where each tile lies within a page, the copy engine takes it whole. Lane i knows the page of the
// warp's tile i, i + 32 and so on. A page that does not exist arrives as zeros.
template <int kDim>
class BoxRing {
 public:
  static constexpr bool kGuesses = true;

  __device__ static void open(const Block<kDim>& block) {
    if (ptx::elect_one()) {
      for (int stage = 0; stage < kMaxDecodeStages; ++stage)
        block.landed(block.warp, stage).init(1);
    }
    publish_barriers();
    if (threadIdx.x == 0) {
      ptx::prefetch_tensor_map(&block.p.k_map);
      ptx::prefetch_tensor_map(&block.p.v_map);
    }
    __syncthreads();
  }

  __device__ BoxRing(Block<kDim>& block, const Segment& segment)
      : block_(block),
        p_(block.p),
        place_(segment.place),
        keys_(block.own_keys(segment.keys)),
        policy_(ptx::l2_policy(p_.plan.order.lane_slots() == 1)) {
    look_up_pages();
  }

  // L2 stays coherent, so this is safe whatever the preceding kernel still writes. The tiles are
  // spread out: while a run of them came from L2, device memory would stand idle.
  __device__ void prefetch() const {
    const int num_tiles = __popc(__ballot_sync(~0U, key_of(own_lane()) < keys_.end));
    const int count = min(p_.plan.prefetched_rounds, num_tiles);
    const unsigned num_warps = p_.plan.num_warps();
    const int own_tile =
        (own_lane() * num_warps + block_.warp) * num_tiles / (max(count, 1) * num_warps);
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      const int2 box = box_of(__shfl_sync(~0U, own_tile, i));
      if (ptx::elect_one())
        for_each_box(box, [](const void* map, const ptx::Corner& corner, int) {
          ptx::prefetch_box_l2(map, corner);
        });
    }
  }

  // What this lane has looked up.
  __device__ Assumption own_page() const {
    const int key = key_of(own_lane());
    if (key >= keys_.end || p_.sequences != Sequences::kPaged) return {};
    return {p_.page_table.at(place_.sequence.batch, p_.by_slots.divide(key)), page_};
  }

  __device__ void await_round() const {}

  __device__ void await_tile(int warp) const {
    block_.landed(warp, block_.cursor.stage).wait(block_.cursor.parity ^ 1);
  }

  // The barrier's phase ends even if no tile is left.
  __device__ void refill() {
    if (__builtin_expect(next_ == kWarpSize, false)) {
      keys_.begin = key_of(next_);
      next_ = 0;
      look_up_pages();
    }
    const Barrier landed = block_.landed(block_.warp, block_.cursor.stage);
    const bool exists = key_of(next_) < keys_.end;
    const int2 box = box_of(next_++);
    if (ptx::elect_one()) {
      landed.arrive_expecting(exists ? 2 * tile_bytes(kDim) : 0);
      if (exists) {
        for_each_box(box, [&](const void* map, const ptx::Corner& corner, int offset) {
          ptx::load_box(block_.tile(block_.warp) + offset, map, corner, landed.address, policy_);
        });
      }
    }
    block_.cursor.advance(p_.plan.num_stages);
  }

  // Waits for what nobody will read, and hands the ring back to the copy engine.
  __device__ void close() const {
    Cursor cursor = block_.cursor;
#pragma unroll 1
    for (int stage = 0; stage < p_.plan.num_stages; ++stage, cursor.advance(p_.plan.num_stages))
      block_.landed(block_.warp, cursor.stage).wait(cursor.parity ^ 1);
    isa::fence_proxy_async(isa::space_shared);
  }

  __device__ bool met_bad_page() const { return met_bad_page_; }

 private:
  __device__ int key_of(int tile) const { return keys_.begin + tile * p_.plan.round_keys; }

  __device__ void look_up_pages() {
    slot_ = place_.sequence.first_key + slot_of(p_, key_of(own_lane()));
    const int key = key_of(own_lane());
    page_ = key < keys_.end ? page_of(p_, place_.sequence.batch, key).value() : 0;
    met_bad_page_ |= static_cast<unsigned>(page_) >= p_.num_pages;
  }

  __device__ int2 box_of(int tile) const {
    return {__shfl_sync(~0U, slot_, tile), __shfl_sync(~0U, page_, tile)};
  }

  // Calls visit(map, corner, offset within the stage).
  template <class Visit>
  __device__ void for_each_box(int2 box, Visit visit) const {
    const auto visit_both = [&](int input) {
      const ptx::Corner corner = {input, box.x, 0, place_.key_head, box.y};
      visit(&p_.k_map, corner, tile_bytes(input));
      visit(&p_.v_map, corner, tile_bytes(kDim + input));
    };
    visit_both(0);
    if (p_.boxes_are_tiles) return;
#pragma unroll 1
    for (int input = kChunkInputs; input < kDim; input += kChunkInputs) visit_both(input);
  }

  Block<kDim>& block_;
  const DecodeParams& p_;
  const ItemPlace& place_;
  Interval<int> keys_;
  const uint64_t policy_;
  int next_ = 0;  // tile, from keys_.begin
  int slot_;
  int page_;
  bool met_bad_page_ = false;
};

}  // namespace onchip::cuda::decode
