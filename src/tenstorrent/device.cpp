#include "tenstorrent/device.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <sstream>

#include "tenstorrent/kernels/job.h"

namespace onchip::tenstorrent {
namespace {

constexpr const char* kPrefix = "ONCHIP_METALIUM";
constexpr const char* kSimulator = "ONCHIP_TENSTORRENT_SIMULATOR";
constexpr const char* kGrid = "ONCHIP_TENSTORRENT_GRID";
constexpr const char* kL1 = "ONCHIP_TENSTORRENT_L1";

std::string setting(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

Status limit_grid(Chip& chip) {
  chip.cols = std::min(chip.cols, kMaxGridSide);
  chip.rows = std::min(chip.rows, kMaxGridSide);
  std::istringstream text(setting(kGrid));
  if (text.str().empty()) return Status::ok();
  int32_t cols = 0;
  int32_t rows = 0;
  char times = 0;
  if (!(text >> cols >> times >> rows) || !text.eof() || times != 'x' || cols < 1 || rows < 1 ||
      cols > chip.cols || rows > chip.rows) {
    return invalid_value(kGrid, " is '", text.str(), "'; set columns and rows from 1x1 to ",
                         chip.cols, "x", chip.rows);
  }
  chip.cols = cols;
  chip.rows = rows;
  return Status::ok();
}

Status limit_l1(Chip& chip) {
  std::istringstream text(setting(kL1));
  if (text.str().empty()) return Status::ok();
  int64_t bytes = 0;
  if (!(text >> bytes) || !text.eof() || bytes < 1 || bytes > chip.l1_bytes) {
    return invalid_value(kL1, " is '", text.str(), "'; set a number of bytes up to ",
                         chip.l1_bytes);
  }
  chip.l1_bytes = bytes;
  return Status::ok();
}

}  // namespace

Status with_chip(const std::function<Status(Runner& runner, const Chip& chip)>& use) {
  const std::string prefix = setting(kPrefix);
  if (prefix.empty()) {
    return unsupported("the Tenstorrent back end needs TT-Metalium; run tools/install-metalium ",
                       "FOLDER from onchip's sources, and set ", kPrefix, " to that folder");
  }
  static std::mutex mutex;
  static Runner runner;
  // The thread that holds it does not survive a fork.
  [[maybe_unused]] static const int kForkHandler =
      pthread_atfork(nullptr, nullptr, [] { std::construct_at(&mutex); });
  const std::scoped_lock lock(mutex);
  ONCHIP_TRY(runner.open(prefix + "/bin/onchip-runner", setting(kSimulator)));
  Chip chip = runner.greeting().chip;
  ONCHIP_TRY(limit_grid(chip));
  ONCHIP_TRY(limit_l1(chip));
  return use(runner, chip);
}

}  // namespace onchip::tenstorrent
