// Serves the CPU with the reference, on weights kept in the plain form.
#pragma once

#include "core/backend.h"

namespace onchip::reference {

const Backend& backend();

}  // namespace onchip::reference
