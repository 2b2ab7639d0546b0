// Joining and cutting weights in the plain form. No value changes.
#pragma once

#include <cstdint>
#include <span>

#include "core/plain_weight.h"
#include "core/status.h"

namespace onchip::formats {

// Along N. The parts need the same groups of inputs.
Status concat_weights(std::span<const PlainWeight> parts, PlainWeight& weight);

// Row 2 i is row i of `gate`, and row 2 i + 1 that of `up`.
Status interleave_weights(const PlainWeight& gate, const PlainWeight& up, PlainWeight& weight);

// Part `index` of `count` equal ones along N (dim 0 or -2) or K (1 or -1), which may cut groups.
Status shard_weight(const PlainWeight& whole, int dim, int64_t index, int64_t count,
                    PlainWeight& weight);

}  // namespace onchip::formats
