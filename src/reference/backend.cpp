#include "reference/backend.h"

#include "core/host_backend.h"
#include "reference/decoding.h"
#include "reference/scores.h"

namespace onchip::reference {
namespace {

class ReferenceBackend final : public PlainFormBackend {
  Status probe(Device /*device*/, std::string& name) const override {
    name =
        "slow fp64 reference; the kernels need AVX2 or NEON, and Highway (libhwy-dev) at build "
        "time";
    return Status::ok();
  }

  Status linear(const LinearProblem& problem) const override {
    fused_linear(problem.x, PlainWeight(problem.w.spec, problem.w.data), problem.bias,
                 problem.fusions, problem.y);
    return Status::ok();
  }

  Status softmax(const SoftmaxProblem& problem) const override {
    reference::softmax(problem);
    return Status::ok();
  }

  Status attention_probs(const AttentionProblem& problem) const override {
    reference::attention_probs(problem);
    return Status::ok();
  }

  Status attention(const AttendProblem& problem) const override {
    fused_attention(problem);
    return Status::ok();
  }

  Status output_head(const HeadProblem& problem) const override {
    reference::output_head(problem);
    return Status::ok();
  }

  Status sample(const SampleProblem& problem) const override {
    reference::sample(problem);
    return Status::ok();
  }

  [[nodiscard]] bool offers(Feature /*feature*/) const override { return true; }
};

}  // namespace

const Backend& backend() {
  static const ReferenceBackend instance;
  return instance;
}

}  // namespace onchip::reference
