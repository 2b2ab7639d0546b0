// Eight adjacent values of a row, as floats, from a matrix of any float type and any strides.
#pragma once

#include "cuda/device/real.cuh"
#include "cuda/layout/hardware.h"

namespace onchip::cuda {

inline constexpr int kOctet = 8;
inline constexpr int kWarpCols = kWarpSize * kOctet;  // an octet for each lane

__device__ inline int lane_index() { return threadIdx.x % kWarpSize; }
__device__ inline int warp_index() { return threadIdx.x / kWarpSize; }

// Of the `count` elements from `first` on; those beyond are zero.
template <class Element>
__device__ Packet<Element, kOctet> gather_octet(const Element* first, int64_t stride, int count) {
  using Bits = std::conditional_t<sizeof(Element) == 2, uint16_t, uint32_t>;
  constexpr int kPerWord = sizeof(uint32_t) / sizeof(Element);
  Packet<Element, kOctet> packet;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    const uint32_t bits = i < count ? reinterpret_cast<const Bits*>(first)[i * stride] : 0;
    packet.words[i / kPerWord] |= bits << i % kPerWord * 16;
  }
  return packet;
}

class Octet {
 public:
  // Columns from `cols` on give `fill`.
  __device__ Octet(const DeviceMatrix<const char>& matrix, int64_t row, int col, int cols,
                   float fill) {
    const void* first = address_in(matrix, row, col);
    if (matrix.dtype == DType::kFloat32) {
      read(static_cast<const float*>(first), matrix.col_stride, cols - col, fill);
    } else if (matrix.dtype == DType::kFloat16) {
      read(static_cast<const __half*>(first), matrix.col_stride, cols - col, fill);
    } else {
      read(static_cast<const __nv_bfloat16*>(first), matrix.col_stride, cols - col, fill);
    }
  }

  __device__ float operator[](int index) const { return values_[index]; }

 private:
  template <class Element>
  __device__ void read(const Element* first, int64_t stride, int count, float fill) {
    if (stride == 1 && count >= kOctet && reinterpret_cast<uintptr_t>(first) % kVectorBytes == 0) {
      const auto packet = Packet<Element, kOctet>::at(first);
#pragma unroll
      for (int i = 0; i < kOctet; ++i) values_[i] = packet[i];
    } else {
      const auto packet = gather_octet(first, stride, count);
#pragma unroll
      for (int i = 0; i < kOctet; ++i) values_[i] = i < count ? packet[i] : fill;
    }
  }

  float values_[kOctet];
};

}  // namespace onchip::cuda
