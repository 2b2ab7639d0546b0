// The two ways in which an item's blocks hand each other their cells.
#pragma once

#include "cuda/decode/cell.cuh"
#include "cuda/device/barrier.cuh"

namespace onchip::cuda::decode {

// In a cluster, each cell goes straight to the shared memory of the block that finishes it. An
// inbox is a barrier, and then [rank][cell of the slice].
class Inbox {
 public:
  // For the whole cluster, before any send().
  __device__ static void open(const DecodeParams& p) {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x == 0) full(p).init(1);
    publish_barriers();
    isa::barrier_cluster_arrive(isa::sem_relaxed);
    isa::barrier_cluster_wait();
#endif
  }

  __device__ Inbox(const DecodeParams& p, int num_cells, int rank)
      : p_(p), rank_(rank), slice_(num_cells, 1 << p.plan.slice_shift, rank) {}

  __device__ void send(int index, const Cell& cell) const {
#if __CUDA_ARCH__ >= 900
    const int owner = index >> p_.plan.slice_shift;
    auto* to = ptx::shared_pointer<uint32_t>(
        ptx::in_block(address(rank_, index - owner * slice_.size), owner));
    uint64_t* barrier = Barrier{ptx::in_block(full(p_).address, owner)}.word();
    const auto put = [&](uint32_t* at, float4 four) {
      const uint32_t words[] = {__float_as_uint(four.x), __float_as_uint(four.y),
                                __float_as_uint(four.z), __float_as_uint(four.w)};
      isa::st_async(at, words, barrier);
    };
    put(to, {cell.stats.peak, cell.stats.sum, cell.stats.bias, 0});
    put(to + 4, cell.mean);
#endif
  }

  template <class Element>
  __device__ void finish(const ItemRows& rows) const {
#if __CUDA_ARCH__ >= 900
    if (slice_.cells.size() <= 0) return;
    if (threadIdx.x == 0)
      full(p_).arrive_expecting(p_.plan.cluster_size * slice_.cells.size() * kCellBytes);
    const auto await = [&] { full(p_).wait(0); };
    finish_slice<Element, kInboxLanes, kInboxBatch>(
        p_, rows, slice_, p_.plan.cluster_size, await, [&](int rank, int index) {
          return *ptx::shared_pointer<Cell>(address(rank, index - slice_.cells.begin));
        });
#endif
  }

 private:
  __device__ static Barrier full(const DecodeParams& p) {
    return {ptx::shared_base() + p.plan.inbox_offset};
  }

  __device__ uint32_t address(int rank, int within) const {
    return full(p_).address + alignof(Cell) + (rank * slice_.size + within) * kCellBytes;
  }

  const DecodeParams& p_;
  const int rank_;
  const Slice slice_;
};

// Between ranges, cells wait in scratch memory for a second kernel. Block b has part 2 b for an
// item that it continues, and part 2 b + 1 for one that it begins.
struct alignas(16) PartHeader {
  ItemRows rows{};
  int rank = 0;
  int num_ranks = 0;  // 0 if the part is unused
};

static_assert(sizeof(PartHeader) == kCellBytes);

__device__ inline int part_of(int block, int rank) { return 2 * block + (rank == 0 ? 1 : 0); }

__device__ inline Cell* cells_of(const DecodeParams& p, int part) {
  return static_cast<Cell*>(p.scratch) + part * (1 + p.plan.item_cells) + 1;
}

__device__ inline PartHeader& header_of(const DecodeParams& p, int part) {
  return *reinterpret_cast<PartHeader*>(cells_of(p, part) - 1);
}

// A block for each part. The ring only keeps apart the copies that two files compile.
template <class Element, template <int> class Ring>
__global__ void __maxnreg__(64) decode_merge(const __grid_constant__ DecodeParams p) {
  ptx::release_next_kernel();
  ptx::wait_for_preceding_kernel();
  const PartHeader header = header_of(p, blockIdx.x);
  if (header.num_ranks == 0) return;
  const int first_block = blockIdx.x / 2 - header.rank;
  const int num_cells = header.rows.count * p.plan.row_cells;
  const Slice slice(num_cells, ceil_div<unsigned>(num_cells, header.num_ranks), header.rank);
  const auto load = [&](int rank, int index) {
    return cells_of(p, part_of(first_block + rank, rank))[index];
  };
  if (header.num_ranks <= 3) {
    finish_slice<Element, 1, 3>(
        p, header.rows, slice, header.num_ranks, [] {}, load);
  } else if (header.num_ranks <= 48) {
    finish_slice<Element, 8, 3>(
        p, header.rows, slice, header.num_ranks, [] {}, load);
  } else {
    finish_slice<Element, kWarpSize, 3>(
        p, header.rows, slice, header.num_ranks, [] {}, load);
  }
}

}  // namespace onchip::cuda::decode
