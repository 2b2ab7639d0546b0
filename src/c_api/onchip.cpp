// The C API for versions, errors, devices and views.
#include "onchip/onchip.h"

#include <cstdio>

#include "c_api/convert.h"
#include "c_api/guarded.h"
#include "ops/backends.h"

using namespace onchip;
using c_api::from_c;
using c_api::guarded;

namespace {

thread_local const char* last_error = "";

}  // namespace

onchip_status c_api::fail(StatusCode code, const char* op, const char* message) noexcept {
  thread_local std::string text;
  try {
    last_error = text.assign(op).append(*op == '\0' ? "" : ": ").append(message).c_str();
  } catch (const std::bad_alloc&) {
    last_error = "out of host memory";
    return ONCHIP_OUT_OF_MEMORY;
  }
  return static_cast<onchip_status>(code);
}

const char* onchip_version(void) { return ONCHIP_VERSION; }

const char* onchip_last_error(void) { return last_error; }

onchip_status onchip_device_name(onchip_device device, char* name, size_t capacity) {
  return guarded("device_name", {{"name", name}}, [&] {
    std::string found;
    ONCHIP_TRY(ops::probe_device(from_c(device), found));
    std::snprintf(name, capacity, "%s", found.c_str());
    return Status::ok();
  });
}

onchip_tensor onchip_tensor_view(void* data, onchip_dtype dtype, onchip_device device, int32_t ndim,
                                 const int64_t* shape) {
  onchip_tensor view{data, device, dtype, ndim, {}, {}};
  Shape sizes;
  sizes.rank = std::clamp(ndim, 0, kMaxRank);
  std::copy_n(shape, sizes.rank, sizes.sizes.begin());
  std::ranges::copy(sizes.sizes, view.shape);
  std::ranges::copy(host_tensor(data, {}, sizes).strides, view.strides);
  return view;
}
