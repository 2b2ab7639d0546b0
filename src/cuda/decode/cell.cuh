// Merges what several teams or blocks found for a row, in a fixed order.
#pragma once

#include "cuda/attention/attender.cuh"
#include "cuda/decode/schedule.cuh"

namespace onchip::cuda::decode {

// An item's cells go by row, and then by column.
struct alignas(16) Cell {
  AttendStats stats;
  float4 mean = {};
};

static_assert(sizeof(Cell) == kCellBytes);

// Merges the cells of kLanes adjacent lanes, each of which gets the result. Only a general rule has
// biases.
template <bool kBiased, int kLanes, int kCount>
__device__ Cell merge_all(const Cell (&cells)[kCount], float rate) {
  const RowLanes lanes(kLanes, 1, own_lane());
  using Stats = RowStats<kBiased>;
  Stats parts[kCount];
  for (int i = 0; i < kCount; ++i)
    parts[i] = {cells[i].stats.peak, cells[i].stats.sum, kBiased ? cells[i].stats.bias : 0};
  Stats merged[1];
  Stats::merge_across(parts, merged, lanes, rate);
  const float reciprocal = merged[0].reciprocal();
  float mean[kCellColumns] = {};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const Cell& cell = cells[i];
    const float share = parts[i].sum * parts[i].factor_in(merged[0], rate) * reciprocal;
    const float four[] = {cell.mean.x, cell.mean.y, cell.mean.z, cell.mean.w};
    for (int c = 0; c < kCellColumns; ++c) mean[c] = fmaf(share, four[c], mean[c]);
  }
  lanes.reduce(mean, __fadd_rn);
  return {{merged[0].peak, merged[0].sum, merged[0].bias}, {mean[0], mean[1], mean[2], mean[3]}};
}

// The same for load(0) to load(count - 1), of which a lane takes kBatch at a time.
template <bool kBiased, int kLanes, int kBatch, class Load>
__device__ Cell merge_cells(int count, float rate, Load load) {
  Cell total;
#pragma unroll 1
  for (int first = 0; first < count; first += kBatch * kLanes) {
    Cell cells[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int index = first + i * kLanes + own_lane() % kLanes;
      cells[i] = load(min(index, count - 1));
      if (index >= count) cells[i].stats.sum = 0;
    }
    const Cell batch = merge_all<kBiased, kLanes>(cells, rate);
    total = first == 0 ? batch : merge_all<kBiased, 1>({total, batch}, rate);
  }
  return total;
}

// Where a cell's results go.
template <class Element>
class CellTarget {
 public:
  __device__ CellTarget(const DecodeParams& p, const ItemRows& rows, int index) : p_(p) {
    const int within = p.plan.by_row_cells.divide(index);
    const int column = (index - within * p.plan.row_cells) * kCellColumns;
    const auto [query, head] = rows.at(p, within);
    const int token = rows.first_query + query;
    out_ =
        reinterpret_cast<Element*>(p.out.row(rows.batch, head, token)) + column * p.out.strides.col;
    if (column == 0 && p.lse.data != nullptr) lse_ = p.lse.row(rows.batch, head, token);
  }

  __device__ void store(const Cell& cell) const {
    const float four[] = {cell.mean.x, cell.mean.y, cell.mean.z, cell.mean.w};
    if (p_.out_in_cells) {
      Packet<Element, kCellColumns>::store(out_, four, 1);
    } else {
      for (int i = 0; i < kCellColumns; ++i) out_[i * p_.out.strides.col] = Element(four[i]);
    }
    if (lse_ != nullptr) *lse_ = lse_of(cell.stats.peak + cell.stats.bias, cell.stats.sum, p_.rule);
  }

 private:
  const DecodeParams& p_;
  Element* out_;
  float* lse_ = nullptr;
};

// Each of an item's blocks finishes a slice of its cells.
struct Slice {
  int size;  // of every block's
  Interval<int> cells;

  __device__ Slice(int num_cells, int size, int rank)
      : size(size), cells{rank * size, min(rank * size + size, num_cells)} {}
};

// For the whole block. `load(rank, index)` gives a block's part of a cell, once `await()` returns.
template <class Element, int kLanes, int kBatch, class Await, class Load>
__device__ void finish_slice(const DecodeParams& p, const ItemRows& rows, const Slice& slice,
                             int num_ranks, Await await, Load load) {
  const int warp = ptx::uniform(threadIdx.x / kWarpSize);
#pragma unroll 1
  for (int first = slice.cells.begin + warp * (kWarpSize / kLanes); first < slice.cells.end;
       first += blockDim.x / kLanes) {
    const int own = first + own_lane() / kLanes;
    const int index = min(own, slice.cells.end - 1);
    const CellTarget<Element> target(p, rows, index);
    await();
    const auto load_rank = [&](int rank) { return load(rank, index); };
    const Cell cell = p.general
                          ? merge_cells<true, kLanes, kBatch>(num_ranks, p.rule.rate, load_rank)
                          : merge_cells<false, kLanes, kBatch>(num_ranks, p.rule.rate, load_rank);
    if (own_lane() % kLanes == 0 && index == own) target.store(cell);
  }
}

}  // namespace onchip::cuda::decode
