// What is fuzzed: each target makes one call of the C API, or a chain of them.
#pragma once

#include <array>

#include "fuzz/trial.h"

namespace onchip::fuzz {

struct FreePlain {
  void operator()(onchip_plain* plain) const { onchip_plain_free(plain); }
};
using Plain = std::unique_ptr<onchip_plain, FreePlain>;

// From any of the formats; null if that refused its arguments. Its values are about 1.
Plain plain_weight(Trial& trial, int64_t n, int64_t k);
// The buffer is the trial's.
bool pack(Trial& trial, const Plain& plain, onchip_weight& w);

void formats(Trial& trial);
void dense_blocks(Trial& trial);
void linear(Trial& trial);
void softmax(Trial& trial);
void attention_probs(Trial& trial);
void attention(Trial& trial);
void paged_attention(Trial& trial);
void output_head(Trial& trial);
void sample(Trial& trial);
void rope(Trial& trial);
void decoder(Trial& trial);

inline constexpr std::array kTargets = {formats,         dense_blocks, linear,          softmax,
                                        attention_probs, attention,    paged_attention, output_head,
                                        sample,          rope,         decoder};

// Returns false for a call that is too large to try.
inline bool try_bytes(std::span<const uint8_t> bytes,
                      const std::function<onchip_status(const Call&)>& run) {
  try {
    Trial trial(bytes, run);
    kTargets[trial.up_to(kTargets.size() - 1)](trial);
    return true;
  } catch (const TooLarge&) {
    return false;
  }
}

}  // namespace onchip::fuzz
