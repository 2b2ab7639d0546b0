// A weight in one back end's layout: a small descriptor of a buffer that the caller owns.
#pragma once

#include <cstdint>

#include "core/device.h"
#include "core/plain_weight.h"

namespace onchip {

inline constexpr int kWeightAlignment = 16;

// How a back end lays the positions out in slots: each group is padded to whole runs, and a run has
// one scale. All zero for a back end that keeps the plain form.
struct Packing {
  int32_t run_length = 0;
  int32_t num_slots = 0;
  bool mapped = false;  // some input i is not in slot i

  bool operator==(const Packing&) const = default;
};

struct PackedWeight {
  WeightSpec spec;
  Packing packing;
  Device device;
  void* data = nullptr;
  int64_t num_bytes = 0;
  // No write to `data` can still be in flight when a later kernel starts, so that kernel may read
  // the weights before the one ahead of it has ended.
  bool settled = false;
};

}  // namespace onchip
