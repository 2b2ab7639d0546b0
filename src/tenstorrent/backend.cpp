#include "tenstorrent/backend.h"

#include "core/host_backend.h"
#include "tenstorrent/device.h"
#include "tenstorrent/scores.h"

namespace onchip::tenstorrent {
namespace {

Status not_offered(const char* what) {
  return unsupported("tenstorrent does not offer ", what,
                     ", only softmax and attention_probs; use the CPU or a GPU");
}

Status no_weights() { return not_offered("linear or its weights"); }

class TenstorrentBackend final : public HostBackend {
  Status probe(Device /*device*/, std::string& name) const override {
    return with_chip([&](const Runner& runner, const Chip& chip) {
      name = concat(runner.greeting().name, ", ", chip.cols, "x", chip.rows, " cores with ",
                    chip.l1_bytes, " free bytes of L1 each");
      return Status::ok();
    });
  }

  Status describe(const PlainWeight& /*plain*/, PackedWeight& /*w*/) const override {
    return no_weights();
  }

  Status pack(const PlainWeight& /*plain*/, const PackedWeight& /*w*/,
              Stream /*stream*/) const override {
    return no_weights();
  }

  Status unpack(const PackedWeight& /*w*/, Stream /*stream*/,
                PlainWeight& /*plain*/) const override {
    return no_weights();
  }

  Status linear(const LinearProblem& /*problem*/) const override { return no_weights(); }

  Status softmax(const SoftmaxProblem& problem) const override {
    return tenstorrent::softmax(problem);
  }

  Status attention_probs(const AttentionProblem& problem) const override {
    if (problem.reduce != Reduce::kNone) return not_offered("attention_key_scores");
    return tenstorrent::attention_probs(problem);
  }
};

}  // namespace

const Backend& backend() {
  static const TenstorrentBackend instance;
  return instance;
}

}  // namespace onchip::tenstorrent
