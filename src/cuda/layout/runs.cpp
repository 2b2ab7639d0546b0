#include "cuda/layout/runs.h"

#include <algorithm>
#include <utility>

#include "cuda/layout/packed_layout.h"

namespace onchip::cuda {

std::vector<Run> runs_of(std::span<const int32_t> group_starts, int run_length) {
  std::vector<Run> runs;
  for (int32_t group = 0; group + 1 < std::ssize(group_starts); ++group) {
    const int32_t end = group_starts[group + 1];
    for (int32_t position = group_starts[group]; position < end; position += run_length) {
      runs.push_back({group, position, std::min(run_length, end - position)});
    }
  }
  return runs;
}

Packing choose_packing(const WeightSpec& spec, std::span<const int32_t> group_starts) {
  std::vector<Packing> packings;
  for (const int run_length : kRunLengths) {
    const std::vector<Run> runs = runs_of(group_starts, run_length);
    const int64_t num_slots = std::ssize(runs) * run_length;
    if (!std::in_range<int32_t>(2 * num_slots)) continue;
    const bool has_gaps = !runs.empty() && runs.back().position != num_slots - run_length;
    packings.push_back({.run_length = run_length,
                        .num_slots = static_cast<int32_t>(num_slots),
                        .mapped = spec.permuted || has_gaps});
  }
  return std::ranges::min(packings, {}, [&](const Packing& packing) {
    return std::pair(packing.mapped, layout_of(spec, packing).num_bytes);
  });
}

}  // namespace onchip::cuda
