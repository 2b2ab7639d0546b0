// Messages over a local socket. Both ends run on one machine, so values travel as they lie in
// memory.
#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <tuple>
#include <type_traits>

namespace onchip::tenstorrent {

class Wire {
 public:
  // These two return false if the other end has gone.
  template <class Message>
  static bool send(int socket, Message& message) {
    return Wire(socket, true).pass(message);
  }
  template <class Message>
  static bool receive(int socket, Message& message) {
    return Wire(socket, false).pass(message);
  }

 private:
  Wire(int socket, bool sends) : socket_(socket), sends_(sends) {}

  template <class Value>
  bool pass(Value& value) const {
    if constexpr (std::is_trivially_copyable_v<Value>) {
      return pass_bytes(&value, sizeof value);
    } else if constexpr (requires { value.fields(); }) {
      return std::apply([this](auto&... fields) { return (pass(fields) && ...); }, value.fields());
    } else {
      return pass_list(value);
    }
  }

  template <class List>
  bool pass_list(List& list) const {
    using Item = typename List::value_type;
    size_t size = list.size();
    if (!pass(size)) return false;
    list.resize(size);
    if constexpr (std::is_trivially_copyable_v<Item>) {
      return pass_bytes(list.data(), size * sizeof(Item));
    } else {
      return std::ranges::all_of(list, [this](Item& item) { return pass(item); });
    }
  }

  bool pass_bytes(void* data, size_t size) const {
    for (auto* at = static_cast<char*>(data); size > 0;) {
      const ssize_t passed =
          sends_ ? ::send(socket_, at, size, MSG_NOSIGNAL) : ::recv(socket_, at, size, 0);
      if (passed < 0 && errno == EINTR) continue;
      if (passed <= 0) return false;
      at += passed;
      size -= passed;
    }
    return true;
  }

  int socket_;
  bool sends_;
};

}  // namespace onchip::tenstorrent
