// What back ends whose arrays lie in host memory, and whose calls return when done, have in common.
#pragma once

#include <algorithm>

#include "core/backend.h"
#include "core/host_tokens.h"
#include "core/parallel.h"

namespace onchip {

class HostBackend : public Backend {
 public:
  Status copy(const PackedWeight& from, const PackedWeight& to, Stream /*stream*/) const final {
    return copy_into(to, from.data);
  }

  Status fence(Device /*device*/, Stream /*stream*/) const final { return Status::ok(); }

  Status embed(const EmbedProblem& problem) const final {
    embed_on_host(problem);
    return Status::ok();
  }

  Status advance(const AdvanceProblem& problem) const final {
    advance_on_host(problem);
    return Status::ok();
  }

 protected:
  static Status copy_into(const PackedWeight& w, const void* source) {
    const auto* from = static_cast<const std::byte*>(source);
    auto* to = static_cast<std::byte*>(w.data);
    if (from == to) return Status::ok();
    constexpr int64_t kPageBytes = 4096;
    parallel_for(
        ceil_div(w.num_bytes, kPageBytes), kPageBytes / 16, [&](int64_t begin, int64_t end) {
          std::copy(from + begin * kPageBytes, from + std::min(end * kPageBytes, w.num_bytes),
                    to + begin * kPageBytes);
        });
    return Status::ok();
  }
};

// One whose packed weights are the plain form itself.
class PlainFormBackend : public HostBackend {
 public:
  Status describe(const PlainWeight& plain, PackedWeight& w) const final {
    w.num_bytes = PlainWeight::size_bytes(plain.spec());
    return Status::ok();
  }

  Status pack(const PlainWeight& plain, const PackedWeight& w, Stream /*stream*/) const final {
    return copy_into(w, plain.data());
  }

  Status unpack(const PackedWeight& w, Stream /*stream*/, PlainWeight& plain) const final {
    plain = PlainWeight(w.spec, w.data);
    return Status::ok();
  }
};

}  // namespace onchip
