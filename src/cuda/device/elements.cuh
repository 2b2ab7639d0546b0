// Elements in memory, and the floats that kernels compute on.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace onchip::cuda {

template <class Element>
__device__ uint32_t round_pair(float low, float high) {
  const auto bits = [](auto pair) { return reinterpret_cast<const uint32_t&>(pair); };
  if constexpr (std::is_same_v<Element, __half>) {
    return bits(__floats2half2_rn(low, high));
  } else {
    return bits(__floats2bfloat162_rn(low, high));
  }
}

// Adjacent elements that one access moves, kept as words so that they share registers.
template <class Element, int kCount>
struct alignas(kCount * sizeof(Element) < 16 ? kCount * sizeof(Element) : 16) Packet {
  static constexpr int kBytes = kCount * sizeof(Element);
  using Word =
      std::conditional_t<kBytes == 1, uint8_t, std::conditional_t<kBytes == 2, uint16_t, uint32_t>>;
  Word words[kBytes / sizeof(Word)] = {};

  __device__ static Packet at(const Element* address) {
    return *reinterpret_cast<const Packet*>(address);
  }

  // A bool is 0 or not.
  __device__ auto operator[](int index) const {
    constexpr int kPerWord = sizeof(Word) / sizeof(Element);
    const uint32_t word = words[index / kPerWord];
    const int shift = index % kPerWord * 8 * sizeof(Element);
    if constexpr (std::is_same_v<Element, bool>) {
      return word & 0xffU << shift;
    } else if constexpr (std::is_same_v<Element, __half>) {
      return __half2float(__ushort_as_half(word >> shift));
    } else if constexpr (std::is_same_v<Element, __nv_bfloat16>) {
      return __uint_as_float(shift == 0 ? word << 16 : word & 0xffff0000U);
    } else {
      return __uint_as_float(word);
    }
  }

  __device__ static void store(Element* address, const float* values, float factor) {
    if constexpr (kCount == 1) {
      *address = Element(values[0] * factor);
    } else {
      Packet run;
      for (int i = 0; i < kBytes / 4; ++i) {
        if constexpr (sizeof(Element) == 4) {
          run.words[i] = __float_as_uint(values[i] * factor);
        } else {
          run.words[i] = round_pair<Element>(values[2 * i] * factor, values[2 * i + 1] * factor);
        }
      }
      *reinterpret_cast<Packet*>(address) = run;
    }
  }
};

}  // namespace onchip::cuda
