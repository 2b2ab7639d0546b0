// Which of Highway's targets the kernels run on.
#pragma once

#include <hwy/targets.h>

#include <cstdint>
#include <vector>

#include "core/status.h"

// The compiler's baseline is always among the targets, and may have no vectors.
#define ONCHIP_HAS_VECTORS(target) (HWY_ARCH_X86 ? (target) <= HWY_AVX2 : (target) < HWY_EMU128)

namespace onchip::cpu {

// What Highway 1.0's targets do not tell.
#if HWY_ARCH_X86
inline bool has_vnni() { return __builtin_cpu_supports("avx512vnni"); }
// Only AMD's has been measured to beat two multiply-adds.
inline bool has_fast_bfloat16_dot() {
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
}
#else
inline bool has_vnni() { return false; }
inline bool has_fast_bfloat16_dot() { return false; }
#endif

// The targets that this build and this processor share, best first.
std::vector<int64_t> usable_targets();

// Follows ONCHIP_CPU_TARGET, which is read once.
Status choose_target();

}  // namespace onchip::cpu
