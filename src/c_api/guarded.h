// How every call of the C API reports a failure.
#pragma once

#include <new>

#include "core/status.h"
#include "onchip/onchip.h"

namespace onchip::c_api {

// Sets this thread's last error. `op` is empty if the message names it.
onchip_status fail(StatusCode code, const char* op, const char* message) noexcept;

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
  try {
    Status status = check_present(op, required);
    if (status.is_ok()) status = call();
    return status.is_ok() ? ONCHIP_OK : fail(status.code(), "", status.message().c_str());
  } catch (const std::bad_alloc&) {
    return fail(StatusCode::kOutOfMemory, op, "out of host memory");
  } catch (const std::exception& error) {
    return fail(StatusCode::kFailed, op, error.what());
  }
}

}  // namespace onchip::c_api
