// The C API for versions, errors, devices and views.
#include "onchip/onchip.h"

#include <cstdio>

#include "c_api/convert.h"
#include "c_api/guarded.h"
#include "ops/backends.h"

using namespace onchip;
using c_api::from_c;
using c_api::guarded;

std::string& c_api::last_error() {
  thread_local std::string text;
  return text;
}

const char* onchip_version(void) { return ONCHIP_VERSION; }

const char* onchip_last_error(void) { return c_api::last_error().c_str(); }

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
  int64_t stride = 1;
  for (int dim = std::min(ndim, ONCHIP_MAX_DIMS) - 1; dim >= 0; --dim) {
    view.shape[dim] = shape[dim];
    view.strides[dim] = stride;
    stride *= shape[dim];
  }
  return view;
}
