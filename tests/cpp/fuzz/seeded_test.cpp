// The fuzzer's trials on seeded bytes: as they are, and with each allocation failing in turn.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "fuzz/targets.h"

namespace {

// Once this is 0, every allocation fails.
std::atomic<int64_t> allocations_left = INT64_MAX;

}  // namespace

// Were these inlined, GCC would warn that they do not match.
[[gnu::noinline]] void* operator new(size_t size) {
  void* memory = allocations_left-- > 0 ? std::malloc(std::max<size_t>(size, 1)) : nullptr;
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*size*/) noexcept {
  std::free(memory);
}

namespace onchip::fuzz {
namespace {

void try_seeds(int count, const std::function<onchip_status(const Call&)>& run) {
  int num_tried = 0;
  for (int seed = 0; seed < count; ++seed) {
    std::vector<uint8_t> bytes(512);
    std::ranges::generate(bytes, std::mt19937(seed));
    ASSERT_NO_THROW(num_tried += try_bytes(bytes, run) ? 1 : 0) << "seed " << seed;
  }
  EXPECT_GT(num_tried, count * 3 / 4);
}

TEST(Trials, KeepThePromisesOfTheCApi) {
  try_seeds(4000, [](const Call& call) { return call(); });
}

TEST(Trials, ReportEachAllocationThatFails) {
  int64_t num_failures = 0;
  try_seeds(200, [&](const Call& call) {
    for (int64_t allowed = 0;; ++allowed, ++num_failures) {
      allocations_left = allowed;
      const onchip_status status = call();
      // A call may get by without the memory, or be refused first. The trial checks either.
      if (allocations_left.exchange(INT64_MAX) >= 0 || status == ONCHIP_OK) return status;
      if (status <= ONCHIP_UNSUPPORTED) return call() == status ? status : ONCHIP_FAILED;
      require(status == ONCHIP_OUT_OF_MEMORY, "a lack of memory is reported as such");
      require(std::string(onchip_last_error()).ends_with("out of host memory"), "and named");
    }
  });
  EXPECT_GT(num_failures, 1000);
}

}  // namespace
}  // namespace onchip::fuzz
