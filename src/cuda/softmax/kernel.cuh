// y = softmax(scale * x + mask), row by row.
//
// Memory sets the time, so a row is read once, held in the registers of a few lanes, a block or a
// cluster, and written once. A wider row streams through in chunks: the last stays in registers,
// and the others are read again, newest first, while the L2 cache may still have them.
#pragma once

#include "cuda/ptx/control.cuh"
#include "cuda/softmax/row_share.cuh"
#include "cuda/softmax/row_team.cuh"
#include "cuda/softmax/slices.cuh"

namespace onchip::cuda {

template <class Element, bool kPortable, size_t kIndex,
          int kRegisters = row_tiles(kPortable)[kIndex].registers>
__global__ void __maxnreg__(kRegisters) softmax_rows(const __grid_constant__ SoftmaxParams p) {
  constexpr RowTile kTile = row_tiles(kPortable)[kIndex];
  const RowTeam<kTile, !kPortable> team(p);
  RowShare<Element, kTile> share(p, team.row(), team.member(0));
  ptx::wait_for_preceding_kernel();
  ptx::release_next_kernel();

  using Stats = RowStats<kTile.masked>;
  const float rate = p.rule.rate;
  const auto store = [&](int chunk, const Stats& held, const Stats& whole) {
    if constexpr (kPortable) share.forget_columns();
    share.store(chunk, held.factor_in(whole, rate) * whole.reciprocal());
  };
  if constexpr (kTile.streams) {
    const int last = p.plan.num_chunks - 1;
    Stats held;
    const auto measure = [&](int first) {
      RunningStats<kTile.masked> own;
#pragma unroll 1
      for (int chunk = first; chunk <= last; ++chunk) {
        held = share.exponentiate(chunk);
        own.add(held, rate);
      }
      return own.total();
    };
    const auto write = [&](const Stats& whole, bool holds_last) {
#pragma unroll 1
      for (int chunk = last; chunk >= 0; --chunk) {
        if (chunk != last || !holds_last) held = share.exponentiate(chunk);
        store(chunk, held, whole);
      }
    };
    if constexpr (kTile.relays) {
      run_slices(p, team, share, measure, write);
    } else {
      write(team.merge(measure(0)), true);
    }
  } else {
    const Stats held = share.exponentiate(0);
    store(0, held, team.merge(held));
  }
}

template <class Element, bool kPortable, size_t kIndex = 0>
const void* find_softmax_kernel(const RowTile& tile) {
  if constexpr (kIndex == row_tiles(kPortable).size()) {
    return nullptr;
  } else {
    if (tile != row_tiles(kPortable)[kIndex])
      return find_softmax_kernel<Element, kPortable, kIndex + 1>(tile);
    return reinterpret_cast<const void*>(&softmax_rows<Element, kPortable, kIndex>);
  }
}

template <bool kPortable>
const void* find_softmax_kernel(DType dtype, const RowTile& tile) {
  if (dtype == DType::kFloat32) return find_softmax_kernel<float, kPortable>(tile);
  return dtype == DType::kFloat16 ? find_softmax_kernel<__half, kPortable>(tile)
                                  : find_softmax_kernel<__nv_bfloat16, kPortable>(tile);
}

}  // namespace onchip::cuda
