// The files of kernels/, which the build embeds and Metalium compiles at run time.
#pragma once

#include <vector>

#include "tenstorrent/link/messages.h"

namespace onchip::tenstorrent {

std::vector<SourceFile> kernel_sources();

}  // namespace onchip::tenstorrent
