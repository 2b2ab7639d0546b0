// Highway includes this file once for each instruction set.
#include "cpu/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <utility>

#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// It needs the one above.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
#if ONCHIP_HAS_VECTORS(HWY_TARGET)
#include "cpu/vectors-inl.h"
// These need the one above.
#include "cpu/dot-inl.h"
#include "cpu/fixed_point-inl.h"
#include "cpu/key_rows-inl.h"
#include "cpu/multiply-inl.h"
#include "cpu/rows-inl.h"
#include "cpu/score_options-inl.h"
#include "cpu/softmax-inl.h"
#endif

namespace onchip::cpu::HWY_NAMESPACE {

static const Kernels* table() {
#if ONCHIP_HAS_VECTORS(HWY_TARGET)
  static const Kernels kernels{
      .name = hwy::TargetName(HWY_TARGET),
      .load_rows = load_rows,
      .store_rows = store_rows,
      .to_fixed_point = to_fixed_point,
      .multiply = kIsAvx512 && has_vnni() ? multiply<kIsAvx512> : multiply<false>,
      .weigh_rows = weigh_rows,
      .weigh_columns = weigh_columns,
      .scale_columns = scale_columns,
      .dot = dot<Operand::kFloats, kPanelSteps>,
      .dot_pairs =
          kIsAvx512 && has_fast_bfloat16_dot() ? dot<Operand::kPairs, kPanelSteps> : nullptr,
      .pair_up = pair_up,
      .mix = dot<Operand::kFloats, kWeightSteps>,
      .dot_rows = dot_rows,
      .mix_rows = mix_rows};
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
