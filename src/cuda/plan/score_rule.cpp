#include "cuda/plan/score_rule.h"

#include <cfloat>
#include <cmath>
#include <numbers>

#include "cuda/layout/hardware.h"

namespace onchip::cuda {
namespace {

// Neither 0 nor infinite, either of which would make a NaN of some score.
float to_normal(double value) {
  return static_cast<float>(
      std::copysign(std::clamp<double>(std::abs(value), FLT_MIN, FLT_MAX), value));
}

}  // namespace

ScoreRule score_rule(const ScoreOptions& options, const std::optional<Tensor>& mask,
                     int64_t num_queries, int64_t num_keys, int run_length) {
  const bool caps = options.softcap != 0 && std::abs(options.scale) / options.softcap >= FLT_MIN;
  const double factor = caps ? options.softcap : options.scale;
  const bool adds = mask && mask->dtype != DType::kBool;
  const double deferred = adds || caps || factor == 0 ? 1 : std::abs(factor);
  ScoreRule rule{.inner = caps ? to_normal(options.scale / options.softcap) : 0,
                 .gain = static_cast<float>(factor / deferred),
                 .rate = to_normal(deferred * std::numbers::log2e),
                 .band = {options, static_cast<int>(num_queries), static_cast<int>(num_keys)},
                 .mask = {},
                 .natural_rate = to_normal(deferred)};
  if (mask) {
    rule.mask = {.data = mask->data,
                 .col_stride = mask->strides[mask->shape.rank - 1],
                 .dtype = mask->dtype,
                 .in_runs = num_keys % run_length == 0 && rows_are_aligned(*mask, run_length)};
  }
  return rule;
}

Status check_head(const Argument& tokens) {
  constexpr int kRun = kVectorBytes / 2;
  if (tokens.tensor.dtype == DType::kFloat32) {
    return invalid_type(tokens, " is float32; on a GPU pass float16 or bfloat16");
  }
  const int64_t dim = tokens.tensor.shape[3];
  if (dim > 0 && dim % kRun == 0 && dim <= kMaxHeadDim) return Status::ok();
  return invalid_value(tokens, " has shape ", tokens.tensor.shape,
                       "; on a GPU pass a dim that is a multiple of ", kRun, " up to ", kMaxHeadDim,
                       ", padded with zeros if need be");
}

Status check_mask(const char* op, const std::optional<Tensor>& mask) {
  if (!mask || mask->dtype != DType::kFloat64) return Status::ok();
  return invalid_type(op, ": mask is float64; on a GPU pass bool, float16, bfloat16 or float32");
}

bool rows_are_aligned(const Tensor& tensor, int count) {
  const int last = tensor.shape.rank - 1;
  for (int dim = 0; dim < last; ++dim) {
    if (tensor.shape[dim] > 1 && tensor.strides[dim] % count != 0) return false;
  }
  const int64_t num_bytes = int64_t{count} * size_of(tensor.dtype);
  return tensor.strides[last] == 1 && reinterpret_cast<uintptr_t>(tensor.data) % num_bytes == 0;
}

}  // namespace onchip::cuda
