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

// Calls body(dtype) so that the compiler knows the type inside.
template <class Body>
HWY_INLINE void with_constant(DType dtype, Body body) {
  if (dtype == DType::kFloat16) return body(DType::kFloat16);
  dtype == DType::kFloat32 ? body(DType::kFloat32) : body(DType::kBFloat16);
}

HWY_INLINE hn::Vec<Floats> load_floats(const void* array, DType dtype, int64_t index) {
  if (dtype == DType::kFloat32) return LoadU(Floats{}, static_cast<const float*>(array) + index);
  if (dtype == DType::kFloat16) {
    return PromoteTo(Floats{}, LoadU(Halves{}, static_cast<const hwy::float16_t*>(array) + index));
  }
  const auto bits = LoadU(Shorts{}, static_cast<const uint16_t*>(array) + index);
  return BitCast(Floats{}, hn::ShiftLeft<16>(PromoteTo(Words{}, bits)));
}

// A streamed vector goes around the cache, and must be aligned.
enum class Write { kCached, kStreamed };

template <Write kHow, class Tag>
HWY_INLINE void write(hn::Vec<Tag> values, Tag tag, void* array, int64_t index) {
  auto* address = static_cast<hn::TFromD<Tag>*>(array) + index;
  kHow == Write::kStreamed ? hn::Stream(values, tag, address) : StoreU(values, tag, address);
}

// Rounds to nearest even, which Highway's own bfloat16 does only in some versions.
template <Write kHow>
HWY_INLINE void store_floats(hn::Vec<Floats> values, void* array, DType dtype, int64_t index) {
  if (dtype == DType::kFloat32) return write<kHow>(values, Floats{}, array, index);
  if (dtype == DType::kFloat16)
    return write<kHow>(BitCast(Shorts{}, DemoteTo(Halves{}, values)), Shorts{}, array, index);
  const auto nan = Set(Floats{}, std::numeric_limits<float>::quiet_NaN());
  const auto bits = BitCast(Words{}, IfThenElse(IsNaN(values), nan, values));
  const auto half = Add(Set(Words{}, 0x7fff), And(hn::ShiftRight<16>(bits), Set(Words{}, 1)));
  write<kHow>(DemoteTo(Shorts{}, BitCast(Ints{}, hn::ShiftRight<16>(Add(bits, half)))), Shorts{},
              array, index);
}

}  // namespace onchip::cpu::HWY_NAMESPACE
