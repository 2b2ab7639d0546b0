// The options of softmax and attention, in the form that kernels apply them.
#pragma once

#include <optional>

#include "core/scores.h"
#include "core/status.h"

namespace onchip::cuda {

// Kernels index rows and columns with 32 bits.
inline constexpr int64_t kMaxScoreLength = 1'000'000'000;
inline constexpr int kMaxHeadDim = 256;

// Of one row's maximum and sum, and with a mask that mask's maximum.
constexpr int stats_bytes(bool masked) { return masked ? 16 : 8; }

struct DeviceMask {
  const void* data = nullptr;
  int64_t col_stride = 0;
  DType dtype = DType::kBool;
  bool in_runs = false;  // rows are made of the aligned runs that the kernel's threads hold
};

// A raw score x weighs 2^(rate * (gain * f(x) + mask)), where f(x) is x or tanh(inner * x).
// The scale is part of `rate` where it can be: applied after the maximum is subtracted, it costs
// large scores no digits.
struct ScoreRule {
  float inner = 0;  // 0 without a softcap
  float gain = 1;
  float rate = 1;
  Band<int> band{{}, 0, 0};
  DeviceMask mask;
  float natural_rate = 1;  // for a base of e
};

ScoreRule score_rule(const ScoreOptions& options, const std::optional<Tensor>& mask,
                     int64_t num_queries, int64_t num_keys, int run_length);

// Whether the rule needs more than a positive rate and a band.
inline bool is_general(const ScoreOptions& options, const std::optional<Tensor>& mask) {
  return mask || options.softcap != 0 || options.scale <= 0;
}

// The type and the dim of queries, keys or values.
Status check_head(const Argument& tokens);

Status check_mask(const char* op, const std::optional<Tensor>& mask);

// Whether every row is contiguous and starts at a multiple of `count` elements.
bool rows_are_aligned(const Tensor& tensor, int count);

}  // namespace onchip::cuda
