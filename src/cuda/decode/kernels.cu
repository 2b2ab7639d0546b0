// out = softmax(scale * q k^T + mask) v, for few queries and a dense or paged cache.
//
// Reading the cache sets the time, so the heads that share a key head read it together, and every
// block gets an equal range of it:
//
//   keys:   | sequence 0, key head 0      | head 1   ...   | sequence 1, head 0 | ...
//   blocks: |   0    |   1    |   2    |   3    |   ...    |   7    |   8    |
//
// A block's warps take its tiles in turn, and merge in shared memory. An item that spans blocks
// leaves its parts in scratch memory, for a second kernel.
#include "cuda/decode/load.cuh"
#include "cuda/decode/merge.cuh"

namespace onchip::cuda {
namespace decode {
namespace {

__device__ uint32_t ring_of(const DecodeParams& p, int warp) {
  return ptx::shared_base() + p.plan.ring_offset(warp);
}

// Leaves each warp's part where its ring was.
template <class Element, int kValueDim>
__device__ void attend_tiles(const DecodeParams& p, Item item, const SequenceKeys& sequence,
                             Interval<int> tiles) {
  const int warp = threadIdx.x / kWarpSize;
  const uint32_t ring = ring_of(p, warp);
  const auto key_of = [&](int tile) { return sequence.keys.begin + tile * kDecodeTileKeys; };
  const int end = min(key_of(tiles.end), sequence.keys.end);
  TileLoader loader(p, item, key_of(tiles.begin + warp), end);
  for (int stage = 0; stage < kDecodeStages; ++stage)
    loader.copy_next(ring + stage * p.plan.stage_bytes);
  load_queries(p, item);
  __syncthreads();  // the queries are there

  Attender<Element, kValueDim> attender(p, item, sequence.band);
  int stage = 0;
#pragma unroll 1
  for (int key = key_of(tiles.begin + warp); key < end; key += p.plan.num_warps * kDecodeTileKeys) {
    ptx::wait_for_copies<kDecodeStages - 1>();
    __syncwarp();  // every lane's copies have landed
    attender.add_tile(ring + stage * p.plan.stage_bytes, key);
    __syncwarp();  // and have been read
    loader.copy_next(ring + stage * p.plan.stage_bytes);
    stage = (stage + 1) % kDecodeStages;
  }
  attender.save(ptx::shared_pointer<float>(ring), !loader.met_bad_page() && sequence.is_valid);
}

template <class Element, int kValueDim>
__global__ void __launch_bounds__(kMaxDecodeWarps* kWarpSize, kValueDim > 128 ? 1 : 2)
    decode_attend(const __grid_constant__ DecodeParams p) {
  ptx::wait_for_preceding_kernel();
  ptx::release_next_kernel();
  Share share(p);
  Handoff handoff;
#pragma unroll 1
  while (share.left > 0) {
    const Item item = share.item;
    const SequenceKeys sequence(p, item.sequence);
    const int first = share.first_unit;
    const int64_t num_missing = sequence.item_units() - first - share.left;
    const int end =
        first + static_cast<int>(min(share.left, int64_t{sequence.item_units() - first}));
    attend_tiles<Element, kValueDim>(p, item, sequence, {first, end});
    __syncthreads();  // every warp's part is there

    for_each_span(p, item, [&](RowSpan& span) {
      span.merge<8>(p, p.plan.num_warps,
                    [&](int warp) { return ptx::shared_pointer<float>(ring_of(p, warp)); });
      if (first == 0 && num_missing <= 0) return span.store<Element>(p, item);
      span.save(p, part_of(p, blockIdx.x, /*is_last=*/first == 0));
    });
    __syncthreads();  // and has been read
    if (first == 0 && num_missing > 0) {
      handoff = {item, static_cast<int>(Share::divide(num_missing + share.size - 1, share.size))};
    }
    share.advance(p, end - first);
  }
  if (threadIdx.x == 0) *reinterpret_cast<Handoff*>(scratch_of(p, blockIdx.x)) = handoff;
}

// Each block finishes the item that its namesake began.
template <class Element>
__global__ void __launch_bounds__(kItemRows* kWarpSize)
    decode_merge(const __grid_constant__ DecodeParams p) {
  ptx::release_next_kernel();
  ptx::wait_for_preceding_kernel();
  const auto [item, num_later] = *reinterpret_cast<const Handoff*>(scratch_of(p, blockIdx.x));
  if (num_later == 0) return;
  for_each_span(p, item, [&](RowSpan& span) {
    span.merge<16>(p, 1 + num_later,
                   [&](int i) { return part_of(p, blockIdx.x + i, /*is_last=*/i == 0); });
    span.store<Element>(p, item);
  });
}

template <class Element>
DecodeKernels kernels_for(int value_dim) {
  const auto attend =
      value_dim <= 128 ? &decode_attend<Element, 128> : &decode_attend<Element, kMaxHeadDim>;
  return {reinterpret_cast<const void*>(attend),
          reinterpret_cast<const void*>(&decode_merge<Element>)};
}

}  // namespace
}  // namespace decode

DecodeKernels decode_kernels(DType dtype, int value_dim) {
  return dtype == DType::kFloat16 ? decode::kernels_for<__half>(value_dim)
                                  : decode::kernels_for<__nv_bfloat16>(value_dim);
}

}  // namespace onchip::cuda
