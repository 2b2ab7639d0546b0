#include "reference/backend.h"

#include <algorithm>

#include "core/parallel.h"
#include "reference/reference.h"

namespace onchip::reference {
namespace {

Status copy_into(const PackedWeight& w, const void* source) {
  const auto* from = static_cast<const std::byte*>(source);
  auto* to = static_cast<std::byte*>(w.data);
  if (from == to) return Status::ok();
  constexpr int64_t kPageBytes = 4096;
  parallel_for(ceil_div(w.num_bytes, kPageBytes), kPageBytes / 16, [&](int64_t begin, int64_t end) {
    std::copy(from + begin * kPageBytes, from + std::min(end * kPageBytes, w.num_bytes),
              to + begin * kPageBytes);
  });
  return Status::ok();
}

class ReferenceBackend final : public Backend {
  Status probe(Device /*device*/, std::string& name) const override {
    name = "fp64 reference";
    return Status::ok();
  }

  Status describe(const PlainWeight& plain, PackedWeight& w) const override {
    w.num_bytes = PlainWeight::size_bytes(plain.spec());
    return Status::ok();
  }

  Status pack(const PlainWeight& plain, const PackedWeight& w, Stream /*stream*/) const override {
    return copy_into(w, plain.data());
  }

  Status unpack(const PackedWeight& w, Stream /*stream*/, PlainWeight& plain) const override {
    plain = PlainWeight(w.spec, w.data);
    return Status::ok();
  }

  Status copy(const PackedWeight& from, const PackedWeight& to, Stream /*stream*/) const override {
    return copy_into(to, from.data);
  }

  Status fence(Device /*device*/, Stream /*stream*/) const override { return Status::ok(); }

  Status linear(const LinearProblem& problem) const override {
    reference::linear(problem.x, PlainWeight(problem.w.spec, problem.w.data), problem.bias,
                      problem.y);
    return Status::ok();
  }
};

}  // namespace

const Backend& backend() {
  static const ReferenceBackend instance;
  return instance;
}

}  // namespace onchip::reference
