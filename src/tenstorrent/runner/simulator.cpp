#include "tenstorrent/runner/simulator.h"

#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <fstream>
#include <thread>

namespace onchip::tenstorrent {
namespace {

namespace fs = std::filesystem;

// Metalium picks a socket's address and hands it to run.sh, which it then forgets. Ours only passes
// the address back through a pipe, so that the simulator can be our own child.
void write_start_script(const fs::path& folder) {
  if (mkfifo((folder / "address").c_str(), 0600) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot create a pipe");
  }
  std::ofstream(folder / "run.sh")
      << "#!/bin/sh\necho \"$NNG_SOCKET_ADDR\" >\"$TT_METAL_SIMULATOR/address\"\n";
  fs::permissions(folder / "run.sh", fs::perms::owner_all);
}

void supervise(const fs::path& bridge, const std::string& chip, const std::string& engine,
               const fs::path& folder) {
  std::string address;
  std::getline(std::ifstream(folder / "address"), address);
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (const int number : kLeavingSignals) std::signal(number, SIG_IGN);  // the runner closes it
    execl(bridge.c_str(), bridge.c_str(), address.c_str(), chip.c_str(), engine.c_str(), nullptr);
    _exit(1);
  }
  int status = -1;
  if (child > 0) waitpid(child, &status, 0);
  if (status == 0) return;
  std::fprintf(stderr, "%s has failed\n", bridge.c_str());
  _exit(1);
}

}  // namespace

Simulator::Simulator(const std::string& choice)
    : chip_(choice.substr(0, choice.find(':'))), engine_(choice.substr(choice.find(':') + 1)) {
  const bool is_library = runs_kernels() && !is_wolfpine();
  if ((chip_ != "wormhole" && chip_ != "blackhole") ||
      (is_library && !fs::is_regular_file(engine_))) {
    throw std::runtime_error("ONCHIP_TENSTORRENT_SIMULATOR is '" + choice +
                             "'; set it to wormhole: or blackhole:, followed by the path of that "
                             "chip's libttsim.so, by wolfpine, or by none");
  }
  if (is_library) engine_ = fs::absolute(engine_);
}

void Simulator::attach(const fs::path& prefix, const fs::path& folder) const {
  fs::copy_file(prefix / "home" / (chip_ + ".yaml"), folder / "soc_descriptor.yaml");
  write_start_script(folder);
  setenv("TT_METAL_SIMULATOR", folder.c_str(), 1);
  // The socket is /tmp/${USER}_${TIME}, which two runners could share and none would remove. This
  // puts it in our folder, by a path that is short enough for a socket.
  setenv("USER", ("../../proc/" + std::to_string(getpid()) + "/cwd/socket").c_str(), 1);
  const char* bridge = is_wolfpine() ? "onchip-wolfpine-bridge" : "onchip-ttsim-bridge";
  std::thread(supervise, prefix / "bin" / bridge, chip_, engine_, folder).detach();
}

std::string Simulator::name() const {
  if (!runs_kernels()) return "compiling only";
  return is_wolfpine() ? "simulated by wolfpine" : "simulated by ttsim";
}

}  // namespace onchip::tenstorrent
