// What the host hands the decode kernel.
#pragma once

#include <cuda.h>

#include "cuda/attention/task.h"
#include "cuda/plan/decode_plan.h"

namespace onchip::cuda {

inline constexpr int kMostMergeThreads = 512;

// Only for a plan that copies boxes.
struct DecodeMaps {
  CUtensorMap k_map{};
  CUtensorMap v_map{};
  bool boxes_are_tiles = false;  // or chunks
};

struct DecodeParams : DecodeMaps, AttendTask {
  DecodePlan plan;
  void* scratch = nullptr;
  bool q_in_pairs = false;
  bool out_in_cells = false;
  bool rows_share_mask = false;  // which only hides
  bool is_fused = false;
  bool appends = false;  // or a kernel ahead has done that, if there are new keys
  DeviceAttendFusions fusions{};
};

struct DecodeEntries {
  const void* attend;
  const void* merge;
};

// Each is compiled in a file of its own.
DecodeEntries box_decode_kernels(DType dtype, const DecodeKernel& kernel);
DecodeEntries row_decode_kernels(DType dtype, const DecodeKernel& kernel);

}  // namespace onchip::cuda
