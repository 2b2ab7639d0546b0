// Without clusters, blocks that share a row exchange its maxima and sums between two launches. The
// first leaves them in the result, each block's copy in a place that only that block overwrites.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace onchip::cuda {

enum class Relay : int32_t { kNone, kSend, kReceive };

inline std::span<const Relay> launches_for(bool relays) {
  static constexpr std::array kAll = {Relay::kNone, Relay::kSend, Relay::kReceive};
  return relays ? std::span(kAll).subspan(1) : std::span(kAll).subspan(0, 1);
}

}  // namespace onchip::cuda
