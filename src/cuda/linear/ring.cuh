// The ring of stages in shared memory. A stage holds one unit for each team: the records of the
// block's tiles and, when x is streamed, the same inputs of every token.
#pragma once

#include "cuda/linear/block.cuh"
#include "cuda/ptx/cache.cuh"

namespace onchip::cuda {

// Each init costs about 40 ns, so the consumers share them.
template <bool kStreamsX>
__device__ void init_ring(const LinearParams& p, const Block& block) {
#pragma unroll 1
  for (int stage = block.warp; stage < p.plan.num_stages; stage += p.plan.num_consumers) {
    block.weights_ready(stage).init(1);
    block.stage_free(stage).init((p.plan.num_warps() - 1) * kWarpSize);
    if constexpr (kStreamsX) {
      block.x_ready(stage).init(1);
      block.x_ready(stage).arrive_expecting(p.plan.teams * p.plan.x_unit_bytes);
    }
  }
}

// One stage of x, as swizzled [chunk][token][64 inputs]. What lies past its end arrives as zeros.
class XCopy {
 public:
  __device__ XCopy(const LinearParams& p, const Block& block, int stage, int first_unit)
      : p_(p),
        ready_(block.x_ready(stage)),
        to_(block.x() + stage * p.plan.x_stage_bytes),
        first_chunk_(kUnitChunks * (block.units.begin + first_unit)),
        first_token_(block.tokens.begin) {}

  __device__ void issue() const {
    const int num_chunks = kUnitChunks * p_.plan.teams;
    if (first_chunk_ + num_chunks <= p_.partial_chunk) {
      copy(to_, p_.x_chunks, {0, first_token_, first_chunk_});
      return;
    }
    // Only a view of whole rows can end within a chunk, and it takes one copy for each.
#pragma unroll 1
    for (int chunk = 0; chunk < num_chunks; ++chunk) {
      copy(to_ + chunk * p_.plan.x_unit_bytes / kUnitChunks, p_.x_rows,
           {(first_chunk_ + chunk) * kChunkInputs, first_token_});
    }
  }

 private:
  template <int kRank>
  __device__ void copy(uint32_t to, const CUtensorMap& map, const int32_t (&corner)[kRank]) const {
    isa::cp_async_bulk_tensor(isa::space_cluster, isa::space_global, ptx::shared_pointer<char>(to),
                              &map, corner, ready_.word());
  }

  const LinearParams& p_;
  const Barrier ready_;
  const uint32_t to_;
  const int first_chunk_;
  const int first_token_;
};

// The producer may still be filling the ring when x is ready, so the consumers fetch its first
// round.
__device__ inline void start_streaming_x(const LinearParams& p, const Block& block) {
  if (ptx::elect_one()) {
    if (block.warp == 0) {
      ptx::prefetch_tensor_map(&p.x_chunks);
      if (p.k % kChunkInputs != 0) ptx::prefetch_tensor_map(&p.x_rows);
    }
#pragma unroll 1
    for (int stage = block.warp; stage < p.plan.num_stages; stage += p.plan.num_consumers) {
      if (stage * p.plan.teams >= block.units.size) break;
      const XCopy copy(p, block, stage, stage * p.plan.teams);
      ptx::wait_for_preceding_kernel();
      copy.issue();
    }
  }
  __syncwarp();
}

// One thread that keeps the ring full. It holds back until earlier stages have landed: loads beyond
// what saturates memory only lengthen the queues, which delays x and starves some SMs.
class Producer {
 public:
  __device__ Producer(const LinearParams& p, const Block& block, int first_unit)
      : p_(p),
        block_(block),
        unit_stride_(int64_t{p.plan.num_tiles} * p.w.record_bytes),
        unit_bytes_(p.plan.block_tiles * p.w.record_bytes),
        policy_(ptx::l2_policy(/*read_once=*/gridDim.y == 1)),
        from_(p.w.records + (block.units.begin + first_unit) * unit_stride_ +
              int64_t{block.first_tile} * p.w.record_bytes),
        next_unit_(first_unit) {}

  // Needs nothing from the preceding kernel, so it usually runs beside it.
  __device__ void fill() {
    const int depth = p_.plan.fill_depth;
    int stage = 0;
#pragma unroll 1
    for (; stage < p_.plan.num_stages && !done(); ++stage) {
      if (stage >= depth) block_.weights_ready(stage - depth).wait(0);
      copy_weights(stage);
    }
    if (done()) return;
    block_.weights_ready(max(stage - depth, 0)).wait(0);
    prefetch(0);
  }

  // Calls `between_stages` before each.
  template <bool kStreamsX, class BetweenStages>
  __device__ void refill(BetweenStages between_stages) {
    const LinearPlan& plan = p_.plan;
    if (plan.release == Release::kByClock) prefetch(plan.prefetch_units);
    Cursor next;
    Cursor landed{plan.num_stages - plan.refill_depth};
#pragma unroll 1
    for (; !done(); next.advance(plan.num_stages), landed.advance(plan.num_stages)) {
      between_stages();
      const XCopy x(p_, block_, next.stage, next_unit_);
      block_.stage_free(next.stage).wait(next.parity);
      if constexpr (kStreamsX) {
        block_.x_ready(next.stage).arrive_expecting(plan.teams * plan.x_unit_bytes);
        x.issue();
      }
      block_.weights_ready(landed.stage).wait(landed.parity);
      copy_weights(next.stage);
    }
  }

 private:
  __device__ bool done() const { return next_unit_ == block_.units.size; }

  __device__ void prefetch(int begin) const {
    const int end = min(begin + p_.plan.prefetch_units, block_.units.size - next_unit_);
#pragma unroll 1
    for (int unit = begin; unit < end; ++unit) {
      ptx::bulk_prefetch_l2(from_ + unit * unit_stride_, unit_bytes_, policy_);
    }
  }

  __device__ void copy_weights(int stage) {
    const int num_units = min(p_.plan.teams, block_.units.size - next_unit_);
    const Barrier ready = block_.weights_ready(stage);
    ready.arrive_expecting(num_units * unit_bytes_);
    uint32_t to = block_.shared + p_.plan.ring_offset + stage * p_.plan.stage_bytes;
#pragma unroll 1
    for (int unit = 0; unit < num_units; ++unit, from_ += unit_stride_, to += unit_bytes_) {
      ptx::bulk_copy(to, from_, unit_bytes_, ready.address, policy_);
    }
    next_unit_ += num_units;
  }

  const LinearParams& p_;
  const Block& block_;
  const int64_t unit_stride_;
  const int unit_bytes_;
  const uint64_t policy_;
  const char* from_;
  int next_unit_;
};

}  // namespace onchip::cuda
