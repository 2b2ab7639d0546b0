// The use of the chip that the environment names, by one call at a time.
#pragma once

#include <functional>

#include "core/status.h"
#include "tenstorrent/link/runner.h"

namespace onchip::tenstorrent {

// `chip` is the part of the runner's that the environment allows.
Status with_chip(const std::function<Status(Runner& runner, const Chip& chip)>& use);

}  // namespace onchip::tenstorrent
