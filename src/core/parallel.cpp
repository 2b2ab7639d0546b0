#include "core/parallel.h"

#include <sched.h>

#include <algorithm>
#include <future>
#include <vector>

namespace onchip {
namespace {

constexpr int64_t kMinWorkPerThread = int64_t{1} << 17;

int64_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace

// Threads last for one call, so nothing is left behind to break a fork.
void parallel_for(int64_t count, int64_t item_work,
                  const std::function<void(int64_t, int64_t)>& body) {
  const int64_t num_threads = std::max<int64_t>(
      1, std::min({count, count * item_work / kMinWorkPerThread, usable_cores()}));
  std::vector<std::future<void>> others;
  for (int64_t thread = 1; thread < num_threads; ++thread) {
    others.push_back(std::async(std::launch::async, std::cref(body), count * thread / num_threads,
                                count * (thread + 1) / num_threads));
  }
  body(0, count / num_threads);
  for (auto& other : others) other.get();
}

}  // namespace onchip
