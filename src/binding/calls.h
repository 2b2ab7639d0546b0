// Calls the C API from Python.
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

inline int index_of(onchip_device device) {
  if (device.type == ONCHIP_TENSTORRENT) return -2;
  return device.type == ONCHIP_CPU ? -1 : device.index;
}

// Points into a `_core.View`; null for None.
inline const onchip_tensor* view_of(nb::handle view) {
  return nb::cast<const onchip_tensor*>(view);
}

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

void bind_arrays(nb::module_& module);
// Plain, Packed and the formats.
void bind_weights(nb::module_& module);

}  // namespace onchip::binding
