// Picks the back end for a device.
#pragma once

#include "core/backend.h"

namespace onchip::ops {

Status find_backend(Device device, const Backend*& backend);

// Names the device, or says why it cannot be used.
Status probe_device(Device device, std::string& name);

}  // namespace onchip::ops
