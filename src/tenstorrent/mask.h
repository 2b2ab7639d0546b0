// Any mask as float32 tiles to be added to the scores.
#pragma once

#include <optional>
#include <vector>

#include "core/scores.h"
#include "tenstorrent/tiles.h"

namespace onchip::tenstorrent {

// Which tokens of q or k are spoiled, head after head; empty if none is. The mask makes their
// scores NaN.
std::vector<bool> find_spoiled_tokens(const Tensor& tokens);

struct Mask {
  std::optional<Tensor> given;  // with as many matrices as the tiling
  std::vector<bool> spoiled_queries;
  std::vector<bool> spoiled_keys;
  int64_t heads_per_key_head = 1;

  [[nodiscard]] bool has_spoiled_tokens() const {
    return !spoiled_queries.empty() || !spoiled_keys.empty();
  }
  [[nodiscard]] bool exists() const { return given || has_spoiled_tokens(); }
};

std::vector<uint8_t> to_tiles(const Mask& mask, const Tiling& tiling, const ScoreOptions& options);

}  // namespace onchip::tenstorrent
