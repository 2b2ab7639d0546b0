// x times a 4-bit weight. The weight is kept in its plain form, and sent with each call as x is.
#pragma once

#include "core/backend.h"

namespace onchip::tenstorrent {

Status linear(const LinearProblem& problem);

}  // namespace onchip::tenstorrent
