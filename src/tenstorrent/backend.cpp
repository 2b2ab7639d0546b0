#include "tenstorrent/backend.h"

#include "core/host_backend.h"
#include "tenstorrent/device.h"
#include "tenstorrent/linear.h"
#include "tenstorrent/scores.h"

namespace onchip::tenstorrent {
namespace {

class TenstorrentBackend final : public PlainFormBackend {
  Status probe(Device /*device*/, std::string& name) const override {
    return with_chip([&](const Runner& runner, const Chip& chip) {
      name = concat(runner.greeting().name, ", ", chip.cols, "x", chip.rows, " cores with ",
                    chip.l1_bytes, " free bytes of L1 each");
      return Status::ok();
    });
  }

  Status linear(const LinearProblem& problem) const override {
    return tenstorrent::linear(problem);
  }

  Status softmax(const SoftmaxProblem& problem) const override {
    return tenstorrent::softmax(problem);
  }

  Status attention_probs(const AttentionProblem& problem) const override {
    if (problem.reduce == Reduce::kNone) return tenstorrent::attention_probs(problem);
    return unsupported("tenstorrent does not offer attention_key_scores; use the CPU or a GPU");
  }
};

}  // namespace

const Backend& backend() {
  static const TenstorrentBackend instance;
  return instance;
}

}  // namespace onchip::tenstorrent
