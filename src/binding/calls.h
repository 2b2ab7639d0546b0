// Calls the C API. Arrays arrive as tuples of address, sizes and strides, so the module links
// to no array library and one wheel serves every version of NumPy and PyTorch.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "onchip/onchip.h"

namespace onchip::binding {

namespace nb = nanobind;

inline void* address_of(uintptr_t address) { return std::bit_cast<void*>(address); }

// -1 is the CPU, as torch.Tensor.get_device() has it, and -2 a Tenstorrent chip.
inline onchip_device device_of(int index) {
  if (index == -2) return {ONCHIP_TENSTORRENT, 0};
  return index < 0 ? onchip_device{ONCHIP_CPU, 0} : onchip_device{ONCHIP_CUDA, index};
}

// (address, dtype, device, shape, strides), or None.
class View {
 public:
  explicit View(nb::handle object) : present_(!object.is_none()) {
    if (!present_) return;
    const auto fields = nb::cast<nb::tuple>(object);
    const auto shape = nb::cast<nb::tuple>(fields[3]);
    const auto strides = nb::cast<nb::tuple>(fields[4]);
    tensor_.data = address_of(nb::cast<uintptr_t>(fields[0]));
    tensor_.dtype = nb::cast<int32_t>(fields[1]);
    tensor_.device = device_of(nb::cast<int>(fields[2]));
    tensor_.ndim = static_cast<int32_t>(shape.size());
    for (int dim = 0; dim < std::min(tensor_.ndim, ONCHIP_MAX_DIMS); ++dim) {
      tensor_.shape[dim] = nb::cast<int64_t>(shape[dim]);
      tensor_.strides[dim] = nb::cast<int64_t>(strides[dim]);
    }
  }

  [[nodiscard]] const onchip_tensor* get() const { return present_ ? &tensor_ : nullptr; }

 private:
  bool present_;
  onchip_tensor tensor_{};
};

inline PyObject* exception_for(onchip_status status) {
  switch (status) {
    case ONCHIP_INVALID_VALUE:
      return PyExc_ValueError;
    case ONCHIP_INVALID_TYPE:
      return PyExc_TypeError;
    case ONCHIP_OUT_OF_MEMORY:
      return PyExc_MemoryError;
    default:
      return PyExc_RuntimeError;
  }
}

// Calls the C API without the GIL, and raises what it reports.
template <class Function, class... Arguments>
void call(Function function, Arguments... arguments) {
  const onchip_status status = [&] {
    const nb::gil_scoped_release release;
    return function(arguments...);
  }();
  if (status == ONCHIP_OK) return;
  PyErr_SetString(exception_for(status), onchip_last_error());
  throw nb::python_error();
}

struct Plain {
  std::shared_ptr<onchip_plain> handle;
};

// Plain, Packed and the formats.
void bind_weights(nb::module_& module);

}  // namespace onchip::binding
