#include "core/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <exception>
#include <future>

namespace onchip {
namespace {

using Body = std::function<void(int64_t, int64_t)>;

constexpr int64_t kMinWorkPerThread = int64_t{1} << 15;

// GNU OpenMP would wait for ever for the workers that this thread had before a fork.
thread_local bool survived_fork = false;
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { survived_fork = true; });

void run_on_team(int64_t count, int num_ranges, const Body& body) {
  std::exception_ptr error;
  // A whole team every time: a smaller one would end threads that the next call must start again.
#pragma omp parallel for schedule(static, 1)
  for (int range = 0; range < num_ranges; ++range) {
    try {
      body(count * range / num_ranges, count * (range + 1) / num_ranges);
    } catch (...) {
#pragma omp critical
      error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace

void parallel_for(int64_t count, int64_t item_work, const Body& body) {
  const int num_threads = omp_get_max_threads();
  const auto num_ranges = static_cast<int>(
      std::min<int64_t>({count, count * item_work / kMinWorkPerThread, num_threads}));
  if (num_ranges <= 1) return body(0, count);
  if (!survived_fork) return run_on_team(count, num_ranges, body);
  std::async(std::launch::async, [&] {
    omp_set_num_threads(num_ranges);
    run_on_team(count, num_ranges, body);
  }).get();
}

}  // namespace onchip
