// Redoes a warp's rows as the decode kernel would, which is several times slower and never wrong.
#pragma once

#include "cuda/attention/attender.cuh"
#include "cuda/attention/tile_loader.cuh"
#include "cuda/prefill/block.cuh"

namespace onchip::cuda::prefill {

// For eight rows from `first` on, with room for one tile at `tile`.
template <class Element, int kDim>
__device__ void redo_rows(const AttendTask& task, const ItemPlace& place, Row first,
                          uint32_t tile) {
  const DeviceSequence& sequence = place.sequence;
  const int num_rows = min(sequence.band.num_queries() - first.query, kMmaRows);
  if (num_rows <= 0) return;
  const Interval<int> keys = sequence.band.keys_of(first.query, first.query + num_rows - 1);
  const auto row_at = [&](int index) { return Row{first.query + index, first.head}; };
  TileLoader<kDim> loader(task, place, keys, kWarpKeys);
  Attender<Element, kDim, kMmaRows, decltype(row_at)> attender(task, sequence, row_at,
                                                               /*is_long=*/true);
  attender.load_queries(/*in_pairs=*/true);
#pragma unroll 1
  for (int key = keys.begin; key < keys.end; key += kWarpKeys) {
    loader.copy_next(tile);
    ptx::wait_for_copies<0>();
    __syncwarp();  // the tile has landed
    attender.add_tile(tile, key, task.general ? Kept::kSome : Kept::kAll);
    __syncwarp();  // and has been read
  }
  const int token = sequence.first_query + first.query;
  const float poison = sequence.is_valid ? 1 : NAN;
  attender.finish(
      [&](int row, const AttendStats& stats) {
        if (row >= num_rows || task.lse.data == nullptr) return;
        *task.lse.row(sequence.batch, first.head, token + row) =
            poison * lse_of(stats.peak + stats.bias, stats.sum, task.rule);
      },
      [&](int row, int column, float mean) {
        auto* out =
            reinterpret_cast<Element*>(task.out.row(sequence.batch, first.head, token + row));
        if (row < num_rows && column < task.value_dim) out[column] = Element(poison * mean);
      });
}

// Bit i of `rounds` stands for every round that is i modulo 32.
template <class Element, PrefillKernel kKernel>
__device__ void redo_items(const PrefillParams& p, const Block<kKernel>& block, uint32_t rounds) {
  static_assert(Block<kKernel>::kTeamWarps * 2 * tile_bytes(kKernel.dim) <=
                kKernel.num_stages() * kKernel.stage_bytes());
  for_each_item<kKernel>(p, [&](const Item<kKernel>& item, unsigned round) {
    if ((rounds >> round % 32 & 1) == 0) return;
    const Row first = item.rows_of(p, block.team());
#pragma unroll 1
    for (int row = 0; row < kWarpQueries; row += kMmaRows) {
      redo_rows<Element, kKernel.dim>(p, item,
                                      {first.query + block.first_query() + row, first.head},
                                      block.stage(0) + block.warp * 2 * tile_bytes(kKernel.dim));
    }
  });
}

}  // namespace onchip::cuda::prefill
