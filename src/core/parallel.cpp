#include "core/parallel.h"

#include <omp.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cfenv>
#include <exception>
#include <fstream>
#include <future>
#include <sstream>
#include <string>

namespace onchip {
namespace {

using Body = std::function<void(int64_t, int64_t)>;

constexpr int64_t kMinWorkPerThread = int64_t{1} << 15;

// Starting a team costs this many times as much as waking one.
constexpr int64_t kNewTeamFactor = 32;

// Whether this process came from a fork with no exec since: PF_FORKNOEXEC in its ninth field.
bool started_by_fork() noexcept {
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned flags = 0;
  return fields >> flags && (flags & 0x40) != 0;
}

// After a fork, GNU OpenMP waits for ever for the workers that the surviving thread once had.
bool is_forked = started_by_fork();
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

void run_on_team(int64_t count, int num_ranges, const Body& body) {
  std::exception_ptr error;
  std::fenv_t callers;  // whether subnormals are flushed must not depend on the thread
  std::fegetenv(&callers);
  // A whole team every time: a smaller one would end threads that the next call must start again.
#pragma omp parallel for schedule(static, 1)
  for (int range = 0; range < num_ranges; ++range) {
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&callers);
    try {
      body(count * range / num_ranges, count * (range + 1) / num_ranges);
    } catch (...) {
#pragma omp critical
      error = std::current_exception();
    }
    std::fesetenv(&own);
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace

void parallel_for(int64_t count, int64_t item_work, const Body& body) {
  const bool survived_fork = is_forked && gettid() == getpid();
  const int64_t min_work = kMinWorkPerThread * (survived_fork ? kNewTeamFactor : 1);
  const int num_threads = omp_get_max_threads();
  const auto num_ranges =
      static_cast<int>(std::min<int64_t>({count, count * item_work / min_work, num_threads}));
  if (num_ranges <= 1) return body(0, count);
  if (!survived_fork) return run_on_team(count, num_ranges, body);
  std::async(std::launch::async, [&] {
    omp_set_num_threads(num_ranges);
    run_on_team(count, num_ranges, body);
  }).get();
}

}  // namespace onchip
