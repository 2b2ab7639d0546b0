// Moving weights between the plain form and callers' buffers.
#pragma once

#include "core/packed_weight.h"
#include "core/tensor.h"

namespace onchip::ops {

// The descriptor has a usable buffer.
Status check_weight(const char* op, const char* name, const PackedWeight& w);

// A descriptor that lacks only its buffer.
Status describe_weight(const PlainWeight& plain, Device device, PackedWeight& w);

// These three leave their target settled.
Status pack_weight(const PlainWeight& plain, PackedWeight& w, Stream stream);
Status copy_weight(const PackedWeight& from, PackedWeight& to, Stream stream);
Status settle_weight(PackedWeight& w, Stream stream);

// The result may view w's buffer.
Status unpack_weight(const PackedWeight& w, Stream stream, PlainWeight& plain);

Status dequantize(const PlainWeight& plain, const Tensor& dense);

}  // namespace onchip::ops
