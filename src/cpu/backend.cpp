#include "cpu/backend.h"

#include <fstream>
#include <string>

#include "core/host_backend.h"
#include "cpu/attention.h"
#include "cpu/attention_probs.h"
#include "cpu/fused_attention.h"
#include "cpu/fused_linear.h"
#include "cpu/kernels.h"
#include "cpu/linear.h"
#include "cpu/output_head.h"
#include "cpu/sample.h"
#include "cpu/softmax.h"
#include "cpu/targets.h"

namespace onchip::cpu {
namespace {

// Empty where Linux has no name for it, as on most Arm processors.
std::string on_processor() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(':');
    if (line.starts_with("model name") && colon != std::string::npos)
      return " on" + line.substr(colon + 1);
  }
  return {};
}

class CpuBackend final : public HostBackend {
  Status probe(Device /*device*/, std::string& name) const override {
    name = concat("Highway target ", kernels()->name, on_processor());
    return Status::ok();
  }

  Status describe(const PlainWeight& plain, PackedWeight& w) const override {
    w.num_bytes = Layout(plain.spec(), nullptr).num_bytes();
    return Status::ok();
  }

  Status pack(const PlainWeight& plain, const PackedWeight& w, Stream /*stream*/) const override {
    cpu::pack(plain, {w.spec, w.data});
    return Status::ok();
  }

  Status unpack(const PackedWeight& w, Stream /*stream*/, PlainWeight& plain) const override {
    plain = cpu::unpack({w.spec, w.data});
    return Status::ok();
  }

  Status linear(const LinearProblem& problem) const override {
    problem.fusions.any() ? fused_linear(problem) : cpu::linear(problem);
    return Status::ok();
  }

  Status softmax(const SoftmaxProblem& problem) const override {
    cpu::softmax(problem);
    return Status::ok();
  }

  Status attention_probs(const AttentionProblem& problem) const override {
    cpu::attention_probs(problem);
    return Status::ok();
  }

  Status attention(const AttendProblem& problem) const override {
    problem.fusions.any() ? fused_attention(problem) : cpu::attention(problem);
    return Status::ok();
  }

  Status output_head(const HeadProblem& problem) const override {
    cpu::output_head(problem);
    return Status::ok();
  }

  Status sample(const SampleProblem& problem) const override {
    cpu::sample(problem);
    return Status::ok();
  }

  [[nodiscard]] bool offers(Feature /*feature*/) const override { return true; }
};

}  // namespace

Status offer_backend(const Backend*& backend) {
  static const CpuBackend instance;
  ONCHIP_TRY(choose_target());
  if (kernels() != nullptr) backend = &instance;
  return Status::ok();
}

}  // namespace onchip::cpu
