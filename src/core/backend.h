// What a back end provides. It trusts its arguments and reports only its own limits.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/attention.h"
#include "core/packed_weight.h"
#include "core/status.h"
#include "core/tensor.h"
#include "core/tokens.h"

namespace onchip {

struct LinearOptions {
  int split_k = 0;  // 0 leaves it to the planner
  bool batch_invariant = false;
  bool overlap = true;  // may start while the kernel ahead of it runs
  Scratch scratch{};
};

// y = x * w^T + bias, with y not empty.
struct LinearProblem {
  Matrix x;
  const PackedWeight& w;
  std::optional<Matrix> bias;  // one row
  Matrix y;
  LinearOptions options;
  Stream stream = nullptr;
  LinearFusions<Matrix> fusions{};  // if gated, y has half as many columns as w has rows
};

// What a decode step needs beyond the plain operations.
enum class Feature { kLinearFusions, kAttentionFusions, kTokens };

class Backend {
 public:
  virtual ~Backend() = default;

  // Names the device, or says why it cannot be used.
  virtual Status probe(Device device, std::string& name) const = 0;

  // Sets w.packing and w.num_bytes for w.device.
  virtual Status describe(const PlainWeight& plain, PackedWeight& w) const = 0;
  virtual Status pack(const PlainWeight& plain, const PackedWeight& w, Stream stream) const = 0;
  // The result may view w's buffer.
  virtual Status unpack(const PackedWeight& w, Stream stream, PlainWeight& plain) const = 0;
  // Both are on one device, in one layout.
  virtual Status copy(const PackedWeight& from, const PackedWeight& to, Stream stream) const = 0;
  // Work queued after this starts only when all work queued before it has ended.
  virtual Status fence(Device device, Stream stream) const = 0;

  virtual Status linear(const LinearProblem& problem) const = 0;
  // Refuses what `linear` would refuse for the place of x in memory.
  virtual Status check_linear(const LinearProblem& /*problem*/) const { return Status::ok(); }
  // With less, the call is slower.
  virtual Status linear_scratch_bytes(const LinearProblem& /*problem*/, int64_t& num_bytes) const {
    num_bytes = 0;
    return Status::ok();
  }

  virtual Status softmax(const SoftmaxProblem& problem) const = 0;
  virtual Status attention_probs(const AttentionProblem& problem) const = 0;
  virtual Status attention(const AttendProblem& problem) const {
    return unsupported(problem.op(), " does not run on ", problem.q.device,
                       "; move its arguments to the CPU");
  }
  virtual Status attention_scratch_bytes(const Tensor& /*q*/, const Tensor& /*v*/,
                                         int64_t& num_bytes) const {
    num_bytes = 0;
    return Status::ok();
  }
  // For this many queries in all heads.
  [[nodiscard]] virtual int64_t key_scores_scratch_bytes(int64_t /*num_rows*/) const { return 0; }

  // The operations keep from a back end every problem that needs a feature which it lacks.
  [[nodiscard]] virtual bool offers(Feature /*feature*/) const { return false; }

  // Feature::kTokens.
  virtual Status embed(const EmbedProblem& /*problem*/) const { return lacks("embed"); }
  virtual Status output_head(const HeadProblem& /*problem*/) const { return lacks("output_head"); }
  virtual Status sample(const SampleProblem& /*problem*/) const { return lacks("sample"); }
  virtual Status advance(const AdvanceProblem& /*problem*/) const { return lacks("advance"); }

 private:
  static Status lacks(const char* op) { return unsupported("this back end has no ", op); }
};

}  // namespace onchip
