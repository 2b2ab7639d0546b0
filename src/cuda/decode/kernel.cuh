// out = softmax(scale * q k^T + mask) v, for a dense, packed or paged cache.
//
// With few queries, reading the cache sets the time. So the heads that share a key head read it
// together, and the keys are split, either across a cluster for each item:
//
//   keys:   | sequence 0, key head 0      | head 1                      | ...
//   blocks: | rank 0  | rank 1  | rank 2  | rank 0  | rank 1  | rank 2  |  ->  shared memory
//
// or, where that would leave SMs idle, into equal ranges whatever the lengths:
//
//   blocks: |   0    |   1    |   2    |   3    |   4    |   5    |   6    |  ->  scratch memory
#pragma once

#include "cuda/decode/exchange.cuh"
#include "cuda/decode/new_tokens.cuh"

namespace onchip::cuda {
namespace decode {

// A warp's ring ends up holding its rows: for each, its stats and then its means.
template <int kDim>
__device__ float* saved_row(const Block<kDim>& block, int warp, int row) {
  return ptx::shared_pointer<float>(block.ring(warp)) + row * (kCellColumns + kDim);
}

// What the block's teams found together for one cell.
template <DecodeKernel kKernel>
__device__ Cell merge_teams(const Block<kKernel.dim>& block, unsigned index) {
  const DecodePlan& plan = block.p.plan;
  const unsigned row = plan.by_row_cells.divide(index);
  const auto load = [&](int team) {
    const auto* saved = reinterpret_cast<const float4*>(saved_row(
        block, team * plan.team_warps + row / kKernel.warp_rows, row % kKernel.warp_rows));
    const float4 stats = saved[0];
    return Cell{{stats.x, stats.y, stats.z}, saved[1 + index - row * plan.row_cells]};
  };
  if (plan.num_teams == 1) return load(0);
  const float rate = block.p.rule.rate;
  // This is much of a short call's time, so the common cases do no spare work.
  const int count = min(plan.num_teams, kMaxDecodeWarps);
  if (block.p.general) return merge_cells<true, 1, 4>(count, rate, load);
  if (count <= 4) return merge_cells<false, 1, 4>(count, rate, load);
  if (count <= 6) return merge_cells<false, 1, 6>(count, rate, load);
  return merge_cells<false, 1, kMaxDecodeWarps>(count, rate, load);
}

template <class Element, DecodeKernel kKernel>
__device__ void merge_segment(const Block<kKernel.dim>& block, const Segment& segment,
                              const ItemRows& rows, const Inbox& inbox, bool is_valid) {
  const DecodeParams& p = block.p;
  const int num_cells = rows.count * p.plan.row_cells;
  const int part = part_of(blockIdx.x, segment.rank);
#pragma unroll 1
  for (int index = threadIdx.x; index < num_cells; index += blockDim.x) {
    const Cell cell =
        is_valid ? merge_teams<kKernel>(block, index) : Cell{{0, NAN, 0}, {NAN, NAN, NAN, NAN}};
    if (segment.num_ranks == 1) {
      CellTarget<Element>(p, rows, index).store(cell);
    } else if (p.plan.takes_ranges) {
      cells_of(p, part)[index] = cell;
    } else {
      inbox.send(index, cell);
    }
  }
  if (segment.num_ranks == 1 || rows.count <= 0) return;
  if (!p.plan.takes_ranges) return inbox.finish<Element>(rows);
  if (threadIdx.x == 0) header_of(p, part) = {rows, segment.rank, segment.num_ranks};
}

__device__ inline Assumption assumed_length(const DecodeParams& p, const Range& range,
                                            const DeviceSequence& sequence) {
  if (p.sequences != Sequences::kPaged) return {};
  if (p.plan.takes_ranges) return range.assumed_length(p);
  return {p.lengths.at(sequence.batch), sequence.is_valid ? sequence.band.num_keys() : -1};
}

// Padding and the unused end of a cache are hidden from all rows alike, mostly in whole tiles.
__device__ inline Kept glance_at_mask(const DecodeParams& p, const ItemRows& rows, int first_key,
                                      int end) {
  if (!p.general) return Kept::kAll;
  if (!p.rows_share_mask) return Kept::kSome;
  const auto* row = static_cast<const uint8_t*>(p.rule.mask.data) +
                    mask_row(p, rows.batch, {0, rows.key_head * p.group_heads});
  const int key = min(first_key + own_lane() % kWarpKeys, end - 1);
  const uint32_t lanes = __ballot_sync(~0U, row[key * p.rule.mask.col_stride] != 0);
  return lanes == ~0U ? Kept::kAll : lanes == 0 ? Kept::kNone : Kept::kSome;
}

// A guess is a segment that was worked out while the preceding kernel ran, from lengths and pages
// that it may have changed since. Returns false, with nothing written, if it did.
template <class Element, DecodeKernel kKernel, class Ring>
__device__ bool run_segment(Block<kKernel.dim>& block, const Range& range, const Segment& segment,
                            bool is_guess) {
  const DecodeParams& p = block.p;
  const DecodePlan& plan = p.plan;
  const ItemRows rows = rows_of(p, segment.place);
  const int first_mate = plan.by_team_warps.divide(block.warp) * plan.team_warps;
  const int first_row = (block.warp - first_mate) * kKernel.warp_rows;
  const auto row_at = [&, first_row](int index) { return rows.at(p, first_row + index); };
  const Interval<int> keys = segment.keys;
  Ring ring(block, segment);
  Attender<Element, kKernel.dim, kKernel.warp_rows, decltype(row_at)> attender(
      p, segment.place.sequence, row_at, keys.size() > kMostChainedKeys * plan.num_teams);
  const int release_key = segment.is_last ? keys.end - plan.release_lead : INT_MAX;
  NewTokens<Element, kKernel.dim> fresh(block, segment, rows);
  if (p.is_fused) fresh.prefetch();
  Assumption length;
  Assumption page;
  if constexpr (Ring::kGuesses) {
    if (is_guess) {
      ring.prefetch();
      length = assumed_length(p, range, segment.place.sequence);
      page = ring.own_page();
      ptx::wait_for_preceding_kernel();
      if (plan.takes_ranges && p.sequences == Sequences::kPaged && p.num_sequences > kWarpSize)
        return false;
    }
  }
  // These small loads go first, or they would wait behind the tiles.
  const Index length_now = length.reread(p.lengths.wide);
  const Index page_now = page.reread(p.page_table.wide);
  p.is_fused ? fresh.begin_loads() : attender.load_queries(p.q_in_pairs);
#pragma unroll 1
  for (int stage = 0; stage < plan.num_stages; ++stage) ring.refill();
  if (keys.begin >= release_key) ptx::release_next_kernel();
  if (p.is_fused) fresh.prepare();
  if ((is_guess || p.is_fused) &&
      ptx::uniform(
          __syncthreads_or(length_now.value() != length.value || page_now.value() != page.value))) {
    ring.close();
    __syncthreads();  // or a mate could take a phase that is still open for the end of the next
    return false;
  }
  if (p.is_fused) {
    attender.take_queries([&](int index) { return fresh.query(first_row + index); });
    fresh.store_in_cache();
  }

#pragma unroll 1
  for (int first = keys.begin; first < keys.end; first += plan.round_keys) {
    if (first >= release_key) ptx::release_next_kernel();
    ring.await_round();
#pragma unroll 1
    for (int mate = first_mate; mate < first_mate + plan.team_warps; ++mate) {
      const int key = first + mate * kWarpKeys;
      const Kept kept = key < keys.end ? glance_at_mask(p, rows, key, keys.end) : Kept::kNone;
      ring.await_tile(mate);
      fresh.patch(block.tile(mate), key);
      attender.add_tile(block.tile(mate), key, kept);
    }
    block.meet_team();  // the tiles have been read
    ring.refill();
  }
  if (segment.is_last) ptx::release_next_kernel();
  attender.finish(
      [&](int row, const AttendStats& stats) {
        *reinterpret_cast<AttendStats*>(saved_row(block, block.warp, row)) = stats;
      },
      [&](int row, int column, float mean) {
        saved_row(block, block.warp, row)[kCellColumns + column] = mean;
      });
  // Every warp's rows are saved.
  const bool is_valid = !__syncthreads_or(ring.met_bad_page()) && segment.place.sequence.is_valid;
  merge_segment<Element, kKernel>(block, segment, rows,
                                  Inbox(p, rows.count * plan.row_cells, segment.rank), is_valid);
  if (segment.is_last) return true;
  ring.close();
  __syncthreads();  // and have been read
  return true;
}

template <class Element, size_t kIndex, template <int> class RingOf>
__global__ void __maxnreg__(kDecodeKernels[kIndex].num_registers())
    decode_attend(const __grid_constant__ DecodeParams p) {
  constexpr DecodeKernel kKernel = kDecodeKernels[kIndex];
  using Ring = RingOf<kKernel.dim>;
  Block<kKernel.dim> block{p};
  Ring::open(block);
  if (p.plan.cluster_size > 1) Inbox::open(p);
  bool is_guess = Ring::kGuesses && blockIdx.x < p.plan.early_blocks;
  if (!is_guess) ptx::wait_for_preceding_kernel();
  Range range;
  unsigned used_parts = 0;
#pragma unroll 1
  for (bool starts = true;; is_guess = false) {
    if (starts && p.plan.takes_ranges) range.find(p);
    Segment segment = p.plan.takes_ranges ? range.take(p) : cluster_segment(p);
    segment.mark_uniform();
    starts = !run_segment<Element, kKernel, Ring>(block, range, segment, is_guess);
    if (starts) continue;
    if (segment.num_ranks > 1) used_parts |= 1U << part_of(0, segment.rank);
    if (segment.is_last) break;
  }
  if (p.plan.takes_ranges && threadIdx.x < 2 && (used_parts >> threadIdx.x & 1) == 0)
    header_of(p, 2 * blockIdx.x + threadIdx.x).num_ranks = 0;
}

}  // namespace decode

template <template <int> class Ring, size_t kIndex = 0>
DecodeEntries find_decode_kernels(DType dtype, const DecodeKernel& wanted) {
  if constexpr (kIndex == kDecodeKernels.size()) {
    return {};
  } else {
    constexpr DecodeKernel kKernel = kDecodeKernels[kIndex];
    if (wanted != kKernel) return find_decode_kernels<Ring, kIndex + 1>(dtype, wanted);
    const auto entries = []<class Element>(Element) {
      return DecodeEntries{
          reinterpret_cast<const void*>(&decode::decode_attend<Element, kIndex, Ring>),
          reinterpret_cast<const void*>(&decode::decode_merge<Element, Ring>)};
    };
    return dtype == DType::kFloat16 ? entries(__half{}) : entries(__nv_bfloat16{});
  }
}

}  // namespace onchip::cuda
