// Where the channels of q and k go in their tiles.
//
// The matrix unit adds products eight at a time, and keeps 12 bits below the largest. Models have
// channels that are large in every query and key, and their neighbours would lose all their digits.
// So each such channel gets eight slots of its own, after the others. Only its keys' lowest bit,
// which the unit would multiply in part, stays behind.
#pragma once

#include "core/scores.h"
#include "tenstorrent/tiles.h"

namespace onchip::tenstorrent {

// For each key head; all of one length.
std::vector<Columns> arrange_channels(const AttentionProblem& problem);

std::vector<uint8_t> key_tiles(const Tensor& k, const Tiling& tiling,
                               const std::vector<Columns>& channels);

}  // namespace onchip::tenstorrent
