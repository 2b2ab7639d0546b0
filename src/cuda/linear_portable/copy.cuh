// A team's units on their way to shared memory, one after the other. There are no branches, which
// would keep the compiler from mixing these instructions with the product's.
#pragma once

#include "cuda/linear_portable/warp.cuh"
#include "cuda/ptx/async_copy.cuh"

namespace onchip::cuda::linear_portable {

inline constexpr int kCopyBytes = kWarpSize * kVectorBytes;  // of a warp, in one instruction

// Each warp copies its own records. Tiles past the block's last are not copied, and what the warp
// makes of them is dropped.
template <class Tile>
class RecordCopier {
 public:
  __device__ RecordCopier(const Params& p, const Warp& warp)
      : p_(p),
        in_stage_(warp.records_in_stage(p) + warp.lane * kVectorBytes),
        bytes_left_(min(warp.tiles.size - warp.first_tile, Tile::kRowTiles) * p.w.record_bytes -
                    warp.lane * kVectorBytes),
        unit_(warp.team),
        from_(p.w.records + warp.lane * kVectorBytes +
              (int64_t{unit_} * p.plan.num_tiles + warp.tiles.begin + warp.first_tile) *
                  p.w.record_bytes) {
    ptx::compute_now(from_);
  }

  __device__ void copy_next(uint32_t stage) {
    const int bytes_left = unit_ < p_.plan.num_units ? bytes_left_ : 0;
#pragma unroll
    for (int offset = 0; offset < Tile::kRowTiles * Tile::kMaxRecordBytes; offset += kCopyBytes) {
      ptx::copy_async_if(offset < bytes_left, stage + in_stage_ + offset, from_ + offset);
    }
    unit_ += p_.plan.split.teams;
    from_ += p_.turn_record_bytes;
    ptx::compute_now(from_);  // or each copy gets a pointer of its own
  }

 private:
  const Params& p_;
  const uint32_t in_stage_;
  const int bytes_left_;  // from this lane's first
  int unit_;
  const char* from_;
};

// Where byte `offset` of a token lies in a stage. The swizzle spreads 8 tokens over the banks.
__device__ inline uint32_t x_in_stage(uint32_t token, uint32_t offset) {
  return token * kUnitRowBytes + (offset ^ (token % kTileTokens * kVectorBytes));
}

// The team's warps take turns with pairs of tokens. Inputs past the last arrive as zeros.
template <class Tile>
class XCopier {
 public:
  __device__ XCopier(const Params& p, const Warp& warp)
      : p_(p), input_(warp.team * kUnitSlots + warp.lane % kTokenLanes * kVectorBytes / 2) {
    const int token = warp.member * kCopyTokens + warp.lane / kTokenLanes;
    const int token_step = p.plan.team_warps * kCopyTokens;
    num_copies_ =
        Tile::scatters_x(p)
            ? 0
            : p.by_team_warps.divide((warp.tokens.size - token + token_step - 1) / kCopyTokens);
    row_ = p.x.data + (warp.tokens.begin + token) * p.x.row_stride;
    stride_ = token_step * p.x.row_stride;
    for (int i = 0; i < kBatch; ++i) {
      in_stage_[i] = x_in_stage(token + i * token_step, warp.lane % kTokenLanes * kVectorBytes);
      ptx::compute_now(in_stage_[i]);
    }
    ptx::compute_now(num_copies_, row_, stride_);
  }

  __device__ void copy_next(uint32_t stage) {
    const int num_copies = input_ < p_.plan.num_units * kUnitSlots ? num_copies_ : 0;
    const bool exists = input_ < p_.k;
    const uint16_t* from = row_ + (exists ? input_ : 0);
#pragma unroll
    for (int i = 0; i < Tile::kMaxXCopies; ++i) {
      const uint32_t batch = stage + i / kBatch * p_.plan.team_warps * kTileTokens * kUnitRowBytes;
      ptx::copy_async_if(i < num_copies, batch + in_stage_[i % kBatch], from, exists);
      from += stride_;
      ptx::compute_now(from);
    }
    input_ += p_.plan.split.teams * kUnitSlots;
  }

 private:
  static constexpr int kCopyTokens = kCopyBytes / kUnitRowBytes;
  static constexpr int kTokenLanes = kWarpSize / kCopyTokens;
  static constexpr int kBatch = kTileTokens / kCopyTokens;  // then the swizzle repeats

  const Params& p_;
  int input_;
  int num_copies_;
  const uint16_t* row_;  // this lane's first
  int64_t stride_;
  uint32_t in_stage_[kBatch];
};

}  // namespace onchip::cuda::linear_portable
