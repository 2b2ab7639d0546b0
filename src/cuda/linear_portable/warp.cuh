// One warp's share of the product.
#pragma once

#include "cuda/linear_portable/params.h"
#include "cuda/ptx/control.cuh"
#include "cuda/ptx/shared.cuh"

namespace onchip::cuda::linear_portable {

// Everything about the kernel that is fixed at compile time.
template <class ElementType, PortableWarpTile kTile, int kRunLength>
struct Tile {
  using Element = ElementType;
  static constexpr int kTokenTiles = kTile.token_tiles;
  static constexpr int kRowTiles = kTile.row_tiles;
  static constexpr int kMaxThreads = kTile.max_warps() * kWarpSize;
  static constexpr int kMaxXCopies = kTile.tokens() / 2 / kTile.min_team_warps();
  static constexpr int kRunSteps = kRunLength / kStepSlots;
  static constexpr bool kHasZeros = true;  // or may have
  static constexpr int kUnrolledSteps = kRunLength == kUnitSlots ? kUnitSteps : 4;
  static constexpr int kMaxRecordBytes =
      layout_of({.scale_dtype = DType::kFloat32, .shift = Shift::kZeroPoints}, {kRunLength})
          .record_bytes;

  using Sums = float4[kRowTiles][kTokenTiles];

  __device__ static bool scatters_x(const Params& p) {
    return kTokenTiles == 1 && p.plan.x_source == XSource::kScattered;
  }
};

struct Warp {
  int index;
  int lane;
  int team;        // it takes units team, team + teams, ...
  int member;      // of the team
  int first_tile;  // among the block's
  Range tiles;     // the block's
  Range tokens;

  __device__ explicit Warp(const Params& p)
      : index(ptx::uniform(threadIdx.x / kWarpSize)),
        lane(threadIdx.x % kWarpSize),
        team(p.by_team_warps.divide(index)),
        member(index - team * p.plan.team_warps),
        first_tile(member * p.plan.tile.row_tiles) {
    const int column = p.by_band_blocks.divide(blockIdx.x);
    tiles = p.plan.tiles_of(column);
    tokens = p.plan.tokens_of(blockIdx.y, blockIdx.x - column * p.plan.band_blocks, p.m);
  }

  __device__ int first_row() const { return (tiles.begin + first_tile) * kTileRows; }

  __device__ uint32_t records_in_stage(const Params& p) const {
    return p.plan.x_bytes + first_tile * p.w.record_bytes;
  }

  __device__ void sync_team(const Params& p) const {
    if (p.plan.team_warps == 1) return __syncwarp();
    ptx::await(1 + team, p.plan.team_warps * kWarpSize);
  }
};

}  // namespace onchip::cuda::linear_portable
