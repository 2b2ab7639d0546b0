// This core's arguments. Include it after the kernel's Metalium header, which has get_arg_addr.
#pragma once

#include "job.h"

namespace onchip::tenstorrent {

inline const Arguments& arguments() { return *reinterpret_cast<const Arguments*>(get_arg_addr(0)); }

inline Core this_core() { return {arguments().job, arguments().x, arguments().y}; }

}  // namespace onchip::tenstorrent
