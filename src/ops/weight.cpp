#include "ops/weight.h"

#include "ops/backends.h"
#include "reference/reference.h"

namespace onchip::ops {
namespace {

// A captured graph holds the descriptor, so a buffer must keep its layout for good.
Status check_same_layout(const PackedWeight& from, const PackedWeight& to) {
  if (from.spec != to.spec) {
    return invalid_value("copy: the source is ", from.spec, " but the target is ", to.spec,
                         "; both must have the same form");
  }
  if (from.packing != to.packing) {
    return invalid_value("copy: the source's groups differ in length from the target's; both must ",
                         "have the same form");
  }
  return Status::ok();
}

}  // namespace

Status check_weight(const char* op, const char* name, const PackedWeight& w) {
  if (w.num_bytes <= 0) {
    return invalid_value(op, ": ", name, " is not a weight; fill it with onchip_weight_describe");
  }
  if (w.data == nullptr || reinterpret_cast<uintptr_t>(w.data) % kWeightAlignment != 0) {
    return invalid_value(op, ": ", name, " has address ", w.data, "; give it ", w.num_bytes,
                         " bytes aligned to ", kWeightAlignment);
  }
  return Status::ok();
}

Status describe_weight(const PlainWeight& plain, Device device, PackedWeight& w) {
  const Backend* backend = nullptr;
  ONCHIP_TRY(find_backend(device, backend));
  w = {.spec = plain.spec(), .packing = {}, .device = device};
  return backend->describe(plain, w);
}

Status pack_weight(const PlainWeight& plain, PackedWeight& w, Stream stream) {
  const Backend* backend = nullptr;
  ONCHIP_TRY(check_weight("pack", "w", w));
  ONCHIP_TRY(find_backend(w.device, backend));
  PackedWeight wanted;
  ONCHIP_TRY(describe_weight(plain, w.device, wanted));
  ONCHIP_TRY(check_same_layout(wanted, w));
  ONCHIP_TRY(backend->pack(plain, w, stream));
  return settle_weight(w, stream);
}

Status copy_weight(const PackedWeight& from, PackedWeight& to, Stream stream) {
  const Backend* backend = nullptr;
  ONCHIP_TRY(check_weight("copy", "the source", from));
  ONCHIP_TRY(check_weight("copy", "the target", to));
  ONCHIP_TRY(find_backend(to.device, backend));
  if (from.device != to.device) {
    return invalid_value("copy: the source is on ", from.device, " and the target on ", to.device,
                         "; between devices, unpack the one and pack the other");
  }
  ONCHIP_TRY(check_same_layout(from, to));
  ONCHIP_TRY(backend->copy(from, to, stream));
  return settle_weight(to, stream);
}

Status settle_weight(PackedWeight& w, Stream stream) {
  const Backend* backend = nullptr;
  ONCHIP_TRY(check_weight("settle", "w", w));
  ONCHIP_TRY(find_backend(w.device, backend));
  ONCHIP_TRY(backend->fence(w.device, stream));
  w.settled = true;
  return Status::ok();
}

Status unpack_weight(const PackedWeight& w, Stream stream, PlainWeight& plain) {
  const Backend* backend = nullptr;
  ONCHIP_TRY(check_weight("unpack", "w", w));
  ONCHIP_TRY(find_backend(w.device, backend));
  return backend->unpack(w, stream, plain);
}

Status dequantize(const PlainWeight& plain, const Tensor& dense) {
  const Argument out{"dequantize", "out", dense};
  ONCHIP_TRY(check_host_array(out, {DType::kFloat32, DType::kFloat64}, 2));
  ONCHIP_TRY(check_shape(out, {plain.spec().n, plain.spec().k}, "[N, K]"));
  reference::dequantize(plain, {.data = dense.data,
                                .dtype = dense.dtype,
                                .rows = dense.shape[0],
                                .cols = dense.shape[1],
                                .row_stride = dense.shape[1],
                                .col_stride = 1});
  return Status::ok();
}

}  // namespace onchip::ops
