// The result of every call that can fail.
#pragma once

#include <sstream>
#include <string>
#include <utility>

namespace onchip {

enum class StatusCode { kOk, kInvalidValue, kInvalidType, kUnsupported, kOutOfMemory, kFailed };

class [[nodiscard]] Status {
 public:
  Status(StatusCode code, std::string message) : code_(code), message_(std::move(message)) {}
  static Status ok() { return {StatusCode::kOk, {}}; }

  [[nodiscard]] bool is_ok() const { return code_ == StatusCode::kOk; }
  [[nodiscard]] StatusCode code() const { return code_; }
  [[nodiscard]] const std::string& message() const { return message_; }

 private:
  StatusCode code_;
  std::string message_;
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
Status invalid_value(const Parts&... parts) {
  return {StatusCode::kInvalidValue, concat(parts...)};
}

template <class... Parts>
Status invalid_type(const Parts&... parts) {
  return {StatusCode::kInvalidType, concat(parts...)};
}

// The arguments are right, but this build or device cannot serve them.
template <class... Parts>
Status unsupported(const Parts&... parts) {
  return {StatusCode::kUnsupported, concat(parts...)};
}

}  // namespace onchip

#define ONCHIP_TRY(call)                                               \
  do {                                                                 \
    if (::onchip::Status tried = (call); !tried.is_ok()) return tried; \
  } while (false)
