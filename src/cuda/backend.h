// NVIDIA GPUs.
#pragma once

#include "core/backend.h"

namespace onchip::cuda {

const Backend& backend();

}  // namespace onchip::cuda
