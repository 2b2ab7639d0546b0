// The ring of stages in shared memory. A stage holds one unit for each team: the records of the
// block's tiles and, when x is streamed, the same inputs of every token.
#pragma once

#include "cuda/linear/block.cuh"
#include "cuda/ptx/cache.cuh"

namespace onchip::cuda {

// Pads the last unit of x: stale shared memory could hold a NaN, which no zero weight cancels.
alignas(kBulkCopyAlignment) static __device__ const uint16_t kZeroUnit[kUnitSlots] = {};

__device__ inline int stage_units(const LinearParams& p, const Block& block, int first_unit) {
  return min(p.plan.teams, block.units.size - first_unit);
}

// Each init costs about 40 ns, so the consumers share them.
__device__ inline void init_ring(const LinearParams& p, const Block& block) {
#pragma unroll 1
  for (int stage = block.warp; stage < p.plan.num_stages; stage += p.plan.num_consumers) {
    block.weights_ready(stage).init(1);
    block.x_ready(stage).init(1);
    block.stage_free(stage).init(p.plan.num_consumers);
    const int num_units = max(stage_units(p, block, stage * p.plan.teams), 0);
    block.x_ready(stage).arrive_expecting(num_units * kUnitRowBytes * block.tokens.size);
  }
}

// Copies every `token_step`-th token of x into the ring, one stage after another.
class XStream {
 public:
  __device__ XStream(const LinearParams& p, const Block& block, int first_unit, int first_token,
                     int token_step)
      : p_(p),
        from_(p.x.data + (block.tokens.begin + first_token) * p.x.row_stride +
              (block.units.begin + first_unit) * kUnitSlots),
        to_(block.shared + p.plan.x_offset + first_token * p.plan.x_pitch),
        bytes_left_(2 * p.k - (block.units.begin + first_unit) * kUnitRowBytes),
        num_tokens_(block.tokens.size - first_token),
        token_step_(token_step) {}

  // `before_copy` runs once the addresses are ready.
  template <class BeforeCopy>
  __device__ void copy_next(int stage, Barrier ready, int num_units, BeforeCopy before_copy) {
    const int padded_bytes = num_units * kUnitRowBytes;
    const int num_bytes = min(padded_bytes, bytes_left_);
    const uint32_t to = to_ + stage * p_.plan.stage_bytes;
    before_copy();
    copy_rows(ready, to, from_, p_.x.row_stride, num_bytes);
    if (num_bytes < padded_bytes) {
      copy_rows(ready, to + num_bytes, kZeroUnit, 0, padded_bytes - num_bytes);
    }
    from_ += num_units * kUnitSlots;
    bytes_left_ -= padded_bytes;
  }

 private:
  __device__ void copy_rows(Barrier ready, uint32_t to, const uint16_t* from, int64_t row_stride,
                            int num_bytes) const {
    int token = 0;
#pragma unroll 1
    do {
      ready.copy(to, from, num_bytes);
      from += token_step_ * row_stride;
      to += token_step_ * p_.plan.x_pitch;
      token += token_step_;
    } while (token < num_tokens_);
  }

  const LinearParams& p_;
  const uint16_t* from_;
  const uint32_t to_;
  int bytes_left_;  // of a row
  const int num_tokens_;
  const int token_step_;
};

// The consumers are idle until x arrives, so they issue its first round side by side.
__device__ inline void start_streaming_x(const LinearParams& p, const Block& block) {
  if (block.warp < block.tokens.size && ptx::elect_one()) {
    XStream x(p, block, 0, block.warp, p.plan.num_consumers);
    const int end = min(block.units.size, p.plan.num_stages * p.plan.teams);
#pragma unroll 1
    for (int stage = 0, unit = 0; unit < end; ++stage, unit += p.plan.teams) {
      x.copy_next(stage, block.x_ready(stage), stage_units(p, block, unit),
                  ptx::wait_for_preceding_kernel);
    }
  }
  __syncwarp();
}

// One thread that keeps the ring full.
class Producer {
 public:
  __device__ Producer(const LinearParams& p, const Block& block)
      : p_(p),
        block_(block),
        unit_stride_(int64_t{p.plan.num_tiles} * p.record_bytes),
        unit_bytes_(p.plan.block_tiles * p.record_bytes),
        policy_(ptx::l2_policy(/*read_once=*/gridDim.y == 1)),
        from_(p.records + block.units.begin * unit_stride_ +
              int64_t{block.first_tile} * p.record_bytes) {}

  // Needs nothing from the preceding kernel, so it usually runs beside it. Few stages are in flight
  // at once, or that kernel's loads would queue behind them.
  __device__ void fill() {
    const LinearPlan& plan = p_.plan;
#pragma unroll 1
    for (int stage = 0; stage < plan.num_stages && units_left() > 0; ++stage) {
      if (stage >= plan.stages_in_flight)
        block_.weights_ready(stage - plan.stages_in_flight).wait(0);
      copy_weights(stage);
    }
    const int num_units = min(plan.prefetch_units, units_left());
    if (num_units > 0)
      block_.weights_ready(max(plan.num_stages - plan.stages_in_flight, 0)).wait(0);
#pragma unroll 1
    for (int unit = 0; unit < num_units; ++unit) {
      ptx::bulk_prefetch_l2(from_ + unit * unit_stride_, unit_bytes_);
    }
  }

  template <bool kStreamsX>
  __device__ void refill() {
    const LinearPlan& plan = p_.plan;
    if (plan.release == Release::kByProgressAfterWait) ptx::wait_for_preceding_kernel();
    release_if_due();
    if (units_left() == 0) return;
    XStream x(p_, block_, next_unit_, 0, 1);
    ptx::wait_for_preceding_kernel();
    int stage = 0;
    uint32_t parity = 0;
#pragma unroll 1
    while (units_left() > 0) {
      const int num_units = stage_units(p_, block_, next_unit_);
      block_.stage_free(stage).wait(parity);
      copy_weights(stage);
      if constexpr (kStreamsX) {
        block_.x_ready(stage).arrive_expecting(num_units * kUnitRowBytes * block_.tokens.size);
        x.copy_next(stage, block_.x_ready(stage), num_units, [] {});
      }
      release_if_due();
      if (++stage == plan.num_stages) {
        stage = 0;
        parity ^= 1;
      }
    }
  }

 private:
  __device__ int units_left() const { return block_.units.size - next_unit_; }

  __device__ void release_if_due() const {
    if (units_left() <= p_.plan.release_units) ptx::release_next_kernel();
  }

  __device__ void copy_weights(int stage) {
    const int num_units = stage_units(p_, block_, next_unit_);
    const Barrier ready = block_.weights_ready(stage);
    ready.arrive_expecting(num_units * unit_bytes_);
    uint32_t to = block_.ring() + stage * p_.plan.stage_bytes;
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
  int next_unit_ = 0;
};

// The producer warp's whole job.
template <bool kStreamsX>
__device__ void produce(const LinearParams& p, const Block& block) {
  // A cluster barrier counts every thread that has not ended, so this warp passes the early ones.
  const bool meets = cluster_meets_early(p.plan);
  if (meets) isa::barrier_cluster_arrive(isa::sem_relaxed);
  if (meets && p.plan.x_path == XPath::kColumns) {
    isa::barrier_cluster_wait();
    isa::barrier_cluster_arrive(isa::sem_relaxed);
  }
  if (ptx::elect_one()) {
    Producer producer(p, block);
    producer.fill();
    producer.refill<kStreamsX>();
  }
}

}  // namespace onchip::cuda
