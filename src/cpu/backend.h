// The CPU back end, on Highway.
#pragma once

#include "core/backend.h"

namespace onchip::cpu {

// Null on a processor without AVX2 or NEON.
const Backend* backend();

}  // namespace onchip::cpu
