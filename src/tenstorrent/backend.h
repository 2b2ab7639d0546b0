// Tenstorrent's Wormhole and Blackhole, through TT-Metalium. Tensors lie in host memory.
#pragma once

#include "core/backend.h"

namespace onchip::tenstorrent {

const Backend& backend();

}  // namespace onchip::tenstorrent
