// onchip-runner FOLDER SIMULATOR: holds one chip, and runs the programs that the library sends.
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <optional>
#include <thread>

#include "tenstorrent/link/wire.h"
#include "tenstorrent/runner/metalium.h"
#include "tenstorrent/runner/simulator.h"

namespace onchip::tenstorrent {
namespace {

namespace fs = std::filesystem;

std::string without_backtrace(const std::exception& error) {
  const std::string text = error.what();
  return text.substr(0, text.find("\nbacktrace:"));
}

void remove_folder(const fs::path& folder) {
  std::error_code ignored;
  fs::remove_all(folder, ignored);
}

// A kernel cannot be interrupted, so once the library has gone the chip gets a moment to close.
void leave_after_hangup(const fs::path& folder) {
  pollfd library{.fd = kRunnerSocket, .events = POLLRDHUP, .revents = 0};
  while (poll(&library, 1, -1) <= 0) {
  }
  std::this_thread::sleep_for(std::chrono::seconds(5));
  remove_folder(folder);
  _exit(1);
}

Reply answer(const OpenChip& chip, const Program& program, bool runs_kernels) {
  try {
    std::vector<uint8_t> output = chip.run(program);
    if (runs_kernels) return {.error = {}, .output = std::move(output)};
    return {.error = "the kernels compile, but no simulator was named to run them", .output = {}};
  } catch (const std::exception& error) {
    return {.error = without_backtrace(error), .output = {}};
  }
}

void serve(const fs::path& folder, const std::string& choice) {
  const fs::path prefix = fs::canonical("/proc/self/exe").parent_path().parent_path();
  std::optional<Simulator> simulator;
  if (!choice.empty()) {
    simulator.emplace(choice).attach(prefix, folder);
  } else if (!fs::exists("/dev/tenstorrent")) {
    throw std::runtime_error(
        "there is no card in /dev/tenstorrent; install its driver, tt-kmd, or set "
        "ONCHIP_TENSTORRENT_SIMULATOR");
  }
  const OpenChip chip(prefix, folder);
  Greeting greeting = chip.describe();
  if (simulator) greeting.name += ", " + simulator->name();
  Wire::send(kRunnerSocket, greeting);
  for (Program program; Wire::receive(kRunnerSocket, program); program = {}) {
    Reply reply = answer(chip, program, !simulator || simulator->runs_kernels());
    Wire::send(kRunnerSocket, reply);
  }
}

}  // namespace
}  // namespace onchip::tenstorrent

int main(int argc, char** argv) {
  using namespace onchip::tenstorrent;
  uint32_t version = kProtocolVersion;
  if (argc != 3 || !Wire::send(kRunnerSocket, version)) {
    std::fputs("onchip-runner is started by the onchip library\n", stderr);
    return 2;
  }
  fcntl(kRunnerSocket, F_SETFD, FD_CLOEXEC);  // or a compiler would hide our end from the library
  const std::filesystem::path folder = argv[1];
  // As if the library had gone, so that the chip is closed and the folder removed.
  for (const int number : kLeavingSignals) {
    std::signal(number, [](int) { shutdown(kRunnerSocket, SHUT_RDWR); });
  }
  std::thread(leave_after_hangup, folder).detach();
  try {
    serve(folder, argv[2]);
  } catch (const std::exception& error) {
    Greeting refusal;
    refusal.error = without_backtrace(error);
    Wire::send(kRunnerSocket, refusal);
    return 1;
  }
  remove_folder(folder);
  return 0;
}
