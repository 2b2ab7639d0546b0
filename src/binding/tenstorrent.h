// The Tenstorrent planner's figures, for `onchip bench sram`. They are not in the C API.
#pragma once

#include <nanobind/nanobind.h>

namespace onchip::tenstorrent {

void bind_planner(nanobind::module_& module);

}  // namespace onchip::tenstorrent
