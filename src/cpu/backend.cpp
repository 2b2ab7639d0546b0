#include "cpu/backend.h"

#include "core/host_backend.h"
#include "cpu/attention_probs.h"
#include "cpu/kernels.h"
#include "cpu/linear.h"
#include "cpu/softmax.h"

namespace onchip::cpu {
namespace {

class CpuBackend final : public HostBackend {
  Status probe(Device /*device*/, std::string& name) const override {
    name = concat("Highway target ", kernels()->name);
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
    cpu::linear(problem);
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
};

}  // namespace

const Backend* backend() {
  static const CpuBackend instance;
  return kernels() == nullptr ? nullptr : &instance;
}

}  // namespace onchip::cpu
