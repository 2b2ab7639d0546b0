// How the rows of a softmax are spread over lanes, warps and the blocks of a cluster.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "cuda/layout/hardware.h"
#include "cuda/plan/device_info.h"

namespace onchip::cuda {

inline constexpr int kMaxSoftmaxWarps = 16;

// What a thread holds of a row: runs of adjacent columns, and single columns from the row's edges,
// which lie before its first aligned run and after its last.
struct RowTile {
  int num_values = 0;    // in runs
  int num_edges = 0;     // 0 if each run is one column; otherwise a run is 16 bytes
  bool masked = false;   // applies a mask and `causal`
  bool streams = false;  // serves rows that the members cannot hold at once
  bool relays = false;   // can share a row between blocks without a cluster
  int registers = 0;     // the fewest that do not spill

  bool operator==(const RowTile&) const = default;

  [[nodiscard]] constexpr int run_length(int element_bytes) const {
    return num_edges == 0 ? 1 : kVectorBytes / element_bytes;
  }
};

inline constexpr std::array kRowTiles = {
    RowTile{.num_values = 4, .registers = 40},
    RowTile{.num_values = 16, .registers = 48},
    RowTile{.num_values = 32, .registers = 64},
    RowTile{.num_values = 32, .streams = true, .registers = 128},
    RowTile{.num_values = 8, .num_edges = 1, .registers = 40},
    RowTile{.num_values = 16, .num_edges = 2, .registers = 48},
    RowTile{.num_values = 32, .num_edges = 1, .registers = 64},
    RowTile{.num_values = 64, .num_edges = 1, .registers = 96},
    RowTile{.num_values = 48, .num_edges = 1, .streams = true, .registers = 128},
    RowTile{.num_values = 4, .masked = true, .registers = 40},
    RowTile{.num_values = 16, .masked = true, .registers = 64},
    RowTile{.num_values = 16, .masked = true, .streams = true, .registers = 128},
    RowTile{.num_values = 16, .num_edges = 2, .masked = true, .registers = 80},
    RowTile{.num_values = 32, .num_edges = 1, .masked = true, .registers = 104},
    RowTile{.num_values = 32, .num_edges = 1, .masked = true, .streams = true, .registers = 128}};

// For devices without clusters. They are fewer, since each is compiled for four targets, and those
// that stream also serve short rows.
inline constexpr std::array kPortableRowTiles = {
    RowTile{.num_values = 16, .streams = true, .registers = 64},
    RowTile{.num_values = 16, .num_edges = 2, .registers = 48},
    RowTile{.num_values = 32, .num_edges = 1, .registers = 64},
    RowTile{.num_values = 64, .num_edges = 1, .registers = 96},
    RowTile{.num_values = 32, .num_edges = 1, .streams = true, .relays = true, .registers = 80},
    RowTile{.num_values = 8, .masked = true, .streams = true, .registers = 80},
    RowTile{.num_values = 16, .num_edges = 2, .masked = true, .registers = 88},
    RowTile{.num_values = 32,
            .num_edges = 1,
            .masked = true,
            .streams = true,
            .relays = true,
            .registers = 128}};

constexpr std::span<const RowTile> row_tiles(bool portable) {
  if (portable) return kPortableRowTiles;
  return kRowTiles;
}

// How the rows of x and y lie in memory.
enum class RowOrder : int32_t {
  kAligned,     // contiguous, and made of whole runs
  kUnaligned,   // contiguous, with the same edges in x and y
  kStrided,     // any other way
  kSideBySide,  // a column of adjacent rows is closer together than a row
};

struct SoftmaxShape {
  int64_t rows = 0;
  int cols = 0;
  int element_bytes = 0;
  RowOrder order = RowOrder::kAligned;
  bool masked = false;

  auto operator<=>(const SoftmaxShape&) const = default;
};

// The threads that share a row are its members. Run i of the row belongs to member i % members.
struct SoftmaxPlan {
  RowTile tile{};
  int lanes = 1;      // of a warp that share a row
  int lane_step = 1;  // between them
  int row_warps = 1;  // of a block that share a row: 1 or all
  int num_warps = 1;
  int cluster_size = 1;
  int num_chunks = 1;
  int64_t num_clusters = 1;
  int shared_bytes = 0;
  int num_slices = 1;  // of a row that blocks share without a cluster, each with all the members

  [[nodiscard]] constexpr int num_parts() const { return row_warps * cluster_size; }
  [[nodiscard]] constexpr int num_members() const { return lanes * num_parts(); }
  [[nodiscard]] constexpr int cluster_rows() const {
    return kWarpSize / lanes * (num_warps / row_warps);
  }
};

std::vector<SoftmaxPlan> candidate_plans(const SoftmaxShape& shape, const DeviceInfo& device);

double estimate_us(const SoftmaxPlan& plan, const SoftmaxShape& shape, const DeviceInfo& device);

SoftmaxPlan plan_softmax(const SoftmaxShape& shape, const DeviceInfo& device);

}  // namespace onchip::cuda
