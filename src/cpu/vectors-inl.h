// Vector types, and floats from memory of any width. Like every -inl.h, it is part of kernels.cpp.
namespace onchip::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kPanelRows>;
using Ints = hn::Rebind<int32_t, Floats>;
using Words = hn::Rebind<uint32_t, Floats>;
using Halves = hn::Rebind<hwy::float16_t, Floats>;
using Shorts = hn::Rebind<uint16_t, Floats>;
inline constexpr int kLanes = hn::MaxLanes(Floats{});
inline constexpr bool kIsAvx512 = kLanes == 16;

HWY_INLINE hn::Vec<Floats> load_floats(const void* array, DType dtype, int64_t index) {
  if (dtype == DType::kFloat32) return LoadU(Floats{}, static_cast<const float*>(array) + index);
  if (dtype == DType::kFloat16) {
    return PromoteTo(Floats{}, LoadU(Halves{}, static_cast<const hwy::float16_t*>(array) + index));
  }
  const auto bits = LoadU(Shorts{}, static_cast<const uint16_t*>(array) + index);
  return BitCast(Floats{}, hn::ShiftLeft<16>(PromoteTo(Words{}, bits)));
}

// Rounds to nearest even, which Highway's own bfloat16 does only in some versions.
HWY_INLINE void store_floats(hn::Vec<Floats> values, void* array, DType dtype, int64_t index) {
  if (dtype == DType::kFloat32) return StoreU(values, Floats{}, static_cast<float*>(array) + index);
  if (dtype == DType::kFloat16) {
    return StoreU(DemoteTo(Halves{}, values), Halves{},
                  static_cast<hwy::float16_t*>(array) + index);
  }
  const auto nan = Set(Floats{}, std::numeric_limits<float>::quiet_NaN());
  const auto bits = BitCast(Words{}, IfThenElse(IsNaN(values), nan, values));
  const auto half = Add(Set(Words{}, 0x7fff), And(hn::ShiftRight<16>(bits), Set(Words{}, 1)));
  StoreU(DemoteTo(Shorts{}, BitCast(Ints{}, hn::ShiftRight<16>(Add(bits, half)))), Shorts{},
         static_cast<uint16_t*>(array) + index);
}

}  // namespace onchip::cpu::HWY_NAMESPACE
