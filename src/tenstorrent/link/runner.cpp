#include "tenstorrent/link/runner.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>

#include "tenstorrent/link/wire.h"

namespace onchip::tenstorrent {
namespace {

template <class... Parts>
Status failed(const Parts&... parts) {
  return {StatusCode::kFailed, concat(parts...)};
}

std::string tail_of(const std::filesystem::path& log) {
  constexpr size_t kMaxBytes = 2000;
  const std::string text = concat(std::ifstream(log).rdbuf());
  return text.substr(text.size() - std::min(text.size(), kMaxBytes));
}

}  // namespace

Status Runner::open(const std::string& program, const std::string& simulator) {
  if (is_running() && program == program_ && simulator == simulator_) return Status::ok();
  stop();
  program_ = program;
  simulator_ = simulator;
  parent_ = getpid();
  Status status = spawn();
  if (status.is_ok()) status = hear_greeting();
  if (!status.is_ok()) stop();
  return status;
}

Status Runner::run(Program& program, std::vector<uint8_t>& output) {
  Reply reply;
  try {
    if (!Wire::send(socket_, program) || !Wire::receive(socket_, reply)) return lost();
  } catch (const std::bad_alloc&) {
    stop();  // the rest of this reply would pass for the next one
    throw;
  }
  if (!reply.error.empty()) return failed("tenstorrent: ", reply.error);
  output = std::move(reply.output);
  return Status::ok();
}

// It is silent between calls, so any news is of its end: by Ctrl-C at a prompt, say.
bool Runner::is_running() const {
  pollfd news{.fd = socket_, .events = POLLIN, .revents = 0};
  return parent_ == getpid() && poll(&news, 1, 0) == 0;
}

Status Runner::spawn() {
  std::string folder =
      std::filesystem::absolute(std::filesystem::temp_directory_path() / "onchip-XXXXXX");
  if (folder.find_first_of(" \t\n'\"$&;()<>|`\\") != std::string::npos) {
    return unsupported("tenstorrent: Metalium hands ", folder,
                       " to a shell unquoted; set TMPDIR to ",
                       "a path without spaces or shell characters");
  }
  if (mkdtemp(folder.data()) == nullptr) {
    return failed("tenstorrent: cannot create ", folder, ": ", std::strerror(errno));
  }
  folder_ = folder;
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return failed("tenstorrent: cannot create a socket: ", std::strerror(errno));
  }
  socket_ = ends[0];

  const std::string log = folder_ / "log";
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[1], kRunnerSocket);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  const std::array<char*, 4> words{program_.data(), folder.data(), simulator_.data(), nullptr};
  const int error = posix_spawn(&child_, words[0], &files, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  close(ends[1]);
  if (error == 0) return Status::ok();
  child_ = 0;
  return unsupported("tenstorrent: cannot start ", program_, ": ", std::strerror(error),
                     "; install it with onchip's tools/install-metalium");
}

Status Runner::hear_greeting() {
  uint32_t version = 0;
  if (!Wire::receive(socket_, version)) return lost();
  if (version != kProtocolVersion) {
    return unsupported("tenstorrent: ", program_, " belongs to another version of onchip; run ",
                       "this version's tools/install-metalium again");
  }
  if (!Wire::receive(socket_, greeting_)) return lost();
  return greeting_.error.empty() ? Status::ok() : unsupported("tenstorrent: ", greeting_.error);
}

Status Runner::lost() {
  Status status =
      failed("tenstorrent: ", program_, " has ended; its last words: ", tail_of(folder_ / "log"));
  stop();
  return status;
}

void Runner::stop() {
  // After a fork, the child and the folder are still the first process's.
  if (parent_ == getpid()) {
    if (socket_ >= 0) shutdown(socket_, SHUT_RDWR);
    while (child_ != 0 && waitpid(child_, nullptr, 0) < 0 && errno == EINTR) {
    }
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }
  if (socket_ >= 0) close(socket_);
  folder_.clear();
  parent_ = child_ = 0;
  socket_ = -1;
}

}  // namespace onchip::tenstorrent
