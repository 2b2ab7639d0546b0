// Highway includes this file once for each instruction set.
#ifndef __clang__
// These passes reorder the integer sums until they no longer fit in registers.
#pragma GCC optimize("no-tree-reassoc", "no-tree-ter")
#endif

#include "cpu/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// It needs the one above.
#include <hwy/contrib/math/math-inl.h>

// The compiler's baseline is always among them, and may have no vectors.
#undef ONCHIP_HAS_VECTORS
#define ONCHIP_HAS_VECTORS (HWY_ARCH_X86 ? HWY_TARGET <= HWY_AVX2 : HWY_TARGET < HWY_EMU128)

HWY_BEFORE_NAMESPACE();
#if ONCHIP_HAS_VECTORS
#include "cpu/vectors-inl.h"
// These need the one above.
#include "cpu/dot-inl.h"
#include "cpu/fixed_point-inl.h"
#include "cpu/multiply-inl.h"
#include "cpu/rows-inl.h"
#include "cpu/softmax-inl.h"
#endif

namespace onchip::cpu::HWY_NAMESPACE {

const Kernels* table() {
#if ONCHIP_HAS_VECTORS
  static const Kernels kernels{
      hwy::TargetName(HWY_TARGET), load_row, store_row, to_fixed_point, multiply, to_weights, dot};
  return &kernels;
#else
  return nullptr;
#endif
}

}  // namespace onchip::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onchip::cpu {

HWY_EXPORT(table);

const Kernels* kernels() { return HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace onchip::cpu
#endif
