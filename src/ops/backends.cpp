#include "ops/backends.h"

#include "reference/backend.h"
#include "tenstorrent/backend.h"
#ifdef ONCHIP_WITH_HIGHWAY
#include "cpu/backend.h"
#endif
#ifdef ONCHIP_WITH_CUDA
#include "cuda/backend.h"
#endif

namespace onchip::ops {

Status find_backend(Device device, const Backend*& backend) {
  if (device == Device{}) {
    backend = &reference::backend();
#ifdef ONCHIP_WITH_HIGHWAY
    ONCHIP_TRY(cpu::offer_backend(backend));
#endif
    return Status::ok();
  }
  if (device == Device{DeviceType::kTenstorrent}) {
    backend = &tenstorrent::backend();
    return Status::ok();
  }
  if (device.type != DeviceType::kCuda) {
    return invalid_value("there is no ", device,
                         "; pass the CPU or Tenstorrent with index 0, or a CUDA device");
  }
#ifdef ONCHIP_WITH_CUDA
  backend = &cuda::backend();
  return Status::ok();
#else
  return unsupported("this build of onchip has no CUDA back end; install the CUDA toolkit 13.0 or ",
                     "later, put nvcc on PATH and reinstall onchip");
#endif
}

Status find_backend_with(const char* op, Feature feature, Device device, const Backend*& backend) {
  ONCHIP_TRY(find_backend(device, backend));
  if (backend->offers(feature)) return Status::ok();
  constexpr std::array kNames = {"linear's norm, activation and residual",
                                 "paged_attention's norms, RoPE and cache append",
                                 "the dense output head and sampling"};
  return unsupported(op, ": ", kNames[static_cast<int>(feature)], " do not run on ", device,
                     "; use the CPU");
}

Status probe_device(Device device, std::string& name) {
  const Backend* backend = nullptr;
  ONCHIP_TRY(find_backend(device, backend));
  return backend->probe(device, name);
}

}  // namespace onchip::ops
