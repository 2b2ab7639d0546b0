// The child process that holds the chip.
//
// TT-Metalium needs a newer C++ runtime than many programs have loaded, and aborts on some errors.
// In a process of its own it can do neither harm, and the library need not link to it.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>

#include "core/status.h"
#include "tenstorrent/link/messages.h"

namespace onchip::tenstorrent {

class Runner {
 public:
  Runner() = default;
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() { stop(); }

  // Starts the program, unless it already runs with this simulator. "" is the first card.
  Status open(const std::string& program, const std::string& simulator);
  [[nodiscard]] const Greeting& greeting() const { return greeting_; }
  Status run(Program& program, std::vector<uint8_t>& output);

 private:
  [[nodiscard]] bool is_running() const;
  Status spawn();
  Status hear_greeting();
  // Stops it, and says what it wrote last.
  Status lost();
  void stop();

  std::string program_;
  std::string simulator_;
  std::filesystem::path folder_;  // for its log and compiled kernels
  pid_t parent_ = 0;
  pid_t child_ = 0;
  int socket_ = -1;
  Greeting greeting_;
};

}  // namespace onchip::tenstorrent
