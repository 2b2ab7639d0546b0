// Picks the back end for a device.
#pragma once

#include "core/backend.h"

namespace onchip::ops {

Status find_backend(Device device, const Backend*& backend);

// Refuses one that lacks the feature.
Status find_backend_with(const char* op, Feature feature, Device device, const Backend*& backend);

inline Status check_feature(const char* op, Feature feature, Device device) {
  const Backend* backend = nullptr;
  return find_backend_with(op, feature, device, backend);
}

// Names the device, or says why it cannot be used.
Status probe_device(Device device, std::string& name);

}  // namespace onchip::ops
