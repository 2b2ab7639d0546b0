// How every call of the C API reports a failure.
#pragma once

#include <new>
#include <string>

#include "core/status.h"
#include "onchip/onchip.h"

namespace onchip::c_api {

// This thread's.
std::string& last_error();

struct Required {
  const char* name;
  const void* pointer;
};

inline Status check_present(const char* op, std::initializer_list<Required> required) {
  for (const auto& [name, pointer] : required) {
    if (pointer == nullptr) return invalid_value(op, ": ", name, " is null");
  }
  return Status::ok();
}

// The edge of the library: null pointers and exceptions become statuses here.
template <class Call>
onchip_status guarded(const char* op, std::initializer_list<Required> required, const Call& call) {
  const Status status = [&] {
    try {
      ONCHIP_TRY(check_present(op, required));
      return call();
    } catch (const std::bad_alloc&) {
      return Status(StatusCode::kOutOfMemory, concat(op, ": out of host memory"));
    } catch (const std::exception& error) {
      return Status(StatusCode::kFailed, concat(op, ": ", error.what()));
    }
  }();
  if (!status.is_ok()) last_error() = status.message();
  return static_cast<onchip_status>(status.code());
}

}  // namespace onchip::c_api
