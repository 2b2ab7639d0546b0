// RoPE's frequencies. Every scaling divides the slow ones by a factor; they differ in which.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

#include "core/status.h"

namespace onchip::decoder {

enum class RopeScaling : int32_t { kNone, kLinear, kLlama3, kYarn };

struct Rope {
  double theta = 0;
  RopeScaling scaling = RopeScaling::kNone;
  double factor = 0;
  // A frequency that makes fewer turns than the first in that context is divided, and one that
  // makes more than the second is kept.
  double original_context = 0;
  double low_turns = 0;
  double high_turns = 0;
  bool whole_steps = false;  // YaRN rounds its ramp's ends outwards
};

inline Status check_rope(const Rope& rope) {
  const auto above = [](const char* name, double value, double least) {
    if (value > least && std::isnormal(static_cast<float>(value))) return Status::ok();
    return invalid_value("rope: ", name, " is ", value, "; pass more than ", least,
                         ", within the range of float32");
  };
  if (rope.scaling < RopeScaling::kNone || rope.scaling > RopeScaling::kYarn) {
    return invalid_value("rope: scaling is ", static_cast<int>(rope.scaling),
                         "; pass an onchip_rope_scaling");
  }
  ONCHIP_TRY(above("theta", rope.theta, 1));
  if (rope.scaling != RopeScaling::kNone) ONCHIP_TRY(above("factor", rope.factor, 0));
  if (rope.scaling < RopeScaling::kLlama3) return Status::ok();
  ONCHIP_TRY(above("original_context", rope.original_context, 0));
  ONCHIP_TRY(above("low_turns", rope.low_turns, 0));
  return above("high_turns", rope.high_turns, rope.low_turns);
}

// How much of frequency `index` of `count` is divided, from 0 to 1.
inline double divided_share(const Rope& rope, double index, double count) {
  if (rope.scaling == RopeScaling::kLinear) return 1;
  const double most_turns = rope.original_context / (2 * std::numbers::pi);
  if (rope.scaling == RopeScaling::kLlama3) {
    const double turns = most_turns * std::pow(rope.theta, -index / count);
    return std::clamp((rope.high_turns - turns) / (rope.high_turns - rope.low_turns), 0.0, 1.0);
  }
  // YaRN's ramp is straight in the index, where Llama 3's is in the turns.
  const auto index_with = [&](double turns) {
    return count * std::log(most_turns / turns) / std::log(rope.theta);
  };
  double begin = std::max(index_with(rope.high_turns), 0.0);
  double end = std::min(index_with(rope.low_turns), 2 * count - 1);
  if (rope.whole_steps) {
    begin = std::floor(begin);
    end = std::ceil(end);
  }
  return index <= begin ? 0 : std::clamp((index - begin) / (end - begin), 0.0, 1.0);
}

inline Status rope_frequencies(const Rope& rope, std::span<float> inv_freq) {
  ONCHIP_TRY(check_rope(rope));
  const auto count = static_cast<double>(inv_freq.size());
  for (size_t i = 0; i < inv_freq.size(); ++i) {
    const auto index = static_cast<double>(i);
    double frequency = std::pow(rope.theta, -index / count);
    if (rope.scaling != RopeScaling::kNone)
      frequency *= std::lerp(1.0, 1 / rope.factor, divided_share(rope, index, count));
    inv_freq[i] = static_cast<float>(frequency);
  }
  return Status::ok();
}

}  // namespace onchip::decoder
