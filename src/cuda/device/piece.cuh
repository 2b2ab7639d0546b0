// Adjacent inputs of x that a thread reads at once, and their slots: 8 where x is aligned and
// mapped, else 1.
#pragma once

#include "cuda/layout/operands.h"

namespace onchip::cuda {

template <int kWidth>
struct Piece {
  struct alignas(2 * kWidth) Values {
    uint16_t at[kWidth];
  };
  struct alignas(kWidth == 1 ? 4 : 16) Slots {
    int32_t at[kWidth];
  };

  const uint16_t* first;  // in the first token
  Slots slots;

  Piece() = default;

  __device__ Piece(const DeviceMatrix<const uint16_t>& x, const DeviceWeight& w, int first_token,
                   int index)
      : first(x.data + first_token * x.row_stride + index * (kWidth == 1 ? x.col_stride : kWidth)),
        slots(kWidth == 1 && w.slot_of_input == nullptr
                  ? Slots{index}
                  : reinterpret_cast<const Slots*>(w.slot_of_input)[index]) {}

  __device__ Values read(int64_t token_offset) const {
    return *reinterpret_cast<const Values*>(first + token_offset);
  }
};

__device__ inline bool has_wide_pieces(const DeviceMatrix<const uint16_t>& x,
                                       const DeviceWeight& w) {
  return x.in_eights && w.slot_of_input != nullptr;
}

}  // namespace onchip::cuda
