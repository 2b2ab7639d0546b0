// Which of Highway's targets the kernels run on.
#pragma once

#include <hwy/targets.h>

#include <cstdint>
#include <vector>

#include "core/status.h"

// The compiler's baseline is always among the targets, and may have no vectors.
#define ONCHIP_HAS_VECTORS(target) (HWY_ARCH_X86 ? (target) <= HWY_AVX2 : (target) < HWY_EMU128)

namespace onchip::cpu {

// Those that this build and this processor share, best first.
std::vector<int64_t> usable_targets();

// Follows ONCHIP_CPU_TARGET, which is read once.
Status choose_target();

}  // namespace onchip::cpu
