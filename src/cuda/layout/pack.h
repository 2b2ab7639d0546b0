// Between the plain form and a host image of the GPU buffer.
#pragma once

#include <cstddef>

#include "core/packed_weight.h"

namespace onchip::cuda {

// `image` is zeroed, and layout_of(plain.spec(), packing).num_bytes long.
void pack_image(const PlainWeight& plain, const Packing& packing, std::byte* image);

PlainWeight unpack_image(const WeightSpec& spec, const Packing& packing, const std::byte* image);

}  // namespace onchip::cuda
