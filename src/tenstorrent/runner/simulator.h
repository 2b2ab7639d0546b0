// A simulator in the place of a card.
#pragma once

#include <array>
#include <csignal>
#include <filesystem>
#include <string>

namespace onchip::tenstorrent {

// What a terminal or a supervisor sends to a whole group of processes.
inline constexpr std::array kLeavingSignals = {SIGINT, SIGTERM, SIGHUP};

class Simulator {
 public:
  // `choice` is CHIP:ENGINE, as docs/tenstorrent.md lists them. Throws if it is not.
  explicit Simulator(const std::string& choice);

  // Arranges for it to start when Metalium opens the chip. It ends with this process, and if it
  // fails it ends this process, which Metalium would leave waiting for ever.
  void attach(const std::filesystem::path& prefix, const std::filesystem::path& folder) const;

  [[nodiscard]] bool runs_kernels() const { return engine_ != "none"; }
  [[nodiscard]] std::string name() const;

 private:
  [[nodiscard]] bool is_wolfpine() const { return engine_ == "wolfpine"; }

  std::string chip_;
  std::string engine_;
};

}  // namespace onchip::tenstorrent
