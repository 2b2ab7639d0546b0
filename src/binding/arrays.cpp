// Reads NumPy arrays by the buffer protocol and PyTorch tensors by their Python methods, so the
// module links to neither and one wheel serves all their versions. This is most of a small call's
// time.
#include <map>

#include "binding/calls.h"
#include "core/status.h"

namespace onchip::binding {
namespace {

std::string text_of(nb::handle object) { return nb::str(object).c_str(); }

// An argument, with the names that an error about it needs.
struct Argument {
  nb::handle op;
  nb::handle name;
  nb::handle array;

  template <class... Parts>
  [[noreturn]] void refuse(PyObject* kind, const Parts&... parts) const {
    const std::string text = concat(text_of(op), ": ", text_of(name), parts...);
    PyErr_SetString(kind, text.c_str());
    throw nb::python_error();
  }
};

// Never released, like the other objects that are kept here: Python may end first.
nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

// Python's own lookups, with the least in between.
template <class Name>
nb::object attribute(nb::handle object, Name name) {
  static const nb::handle key = interned(name());
  return nb::getattr(object, key);
}

template <class Name>
nb::object call_method(nb::handle object, Name name) {
  static const nb::handle key = interned(name());
  return object.attr(key)();
}

// Whether `object` is of a class of a module that someone else has imported.
class ImportedClass {
 public:
  ImportedClass(const char* module, const char* name) : module_(module), name_(name) {}

  bool has(nb::handle object) {
    if (!class_.is_valid()) {
      const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), module_);
      if (!module.is_valid() || !nb::hasattr(module, name_)) return false;
      class_ = nb::getattr(module, name_).release();
    }
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(class_.ptr())) != 0;
  }

 private:
  const char* module_;
  const char* name_;
  nb::handle class_;
};

// A dict from the dtypes seen so far to their onchip_dtype.
nb::handle known_dtypes;

int32_t dtype_of(const Argument& argument) {
  const nb::object dtype = attribute(argument.array, [] { return "dtype"; });
  if (const nb::handle code = PyDict_GetItem(known_dtypes.ptr(), dtype.ptr()); code.is_valid()) {
    return nb::cast<int32_t>(code);
  }
  // Packed words are unsigned whatever their array says.
  const std::map<std::string, int32_t> codes = {
      {"float16", ONCHIP_FLOAT16}, {"bfloat16", ONCHIP_BFLOAT16}, {"float32", ONCHIP_FLOAT32},
      {"float64", ONCHIP_FLOAT64}, {"int32", ONCHIP_INT32},       {"uint32", ONCHIP_INT32},
      {"int64", ONCHIP_INT64},     {"bool", ONCHIP_BOOL},         {"uint8", ONCHIP_UINT8},
      {"int8", ONCHIP_INT8}};
  const auto name = nb::cast<std::string>(nb::str(dtype).attr("removeprefix")("torch."));
  if (!codes.contains(name)) {
    argument.refuse(PyExc_TypeError, " is ", name, "; onchip takes float16, bfloat16 or float32 ",
                    "values, int32 codes and bool masks");
  }
  known_dtypes[dtype] = codes.at(name);
  return codes.at(name);
}

onchip_tensor read_array(const Argument& argument) {
  onchip_tensor view{};
  view.dtype = dtype_of(argument);
  // With no format asked for, since the protocol has none for bfloat16.
  Py_buffer buffer;
  if (PyObject_GetBuffer(argument.array.ptr(), &buffer, PyBUF_STRIDES) != 0)
    throw nb::python_error();
  view.data = buffer.buf;
  view.ndim = buffer.ndim;
  auto offsets = reinterpret_cast<uintptr_t>(buffer.buf);
  for (int dim = 0; dim < std::min(view.ndim, ONCHIP_MAX_DIMS); ++dim) {
    view.shape[dim] = buffer.shape[dim];
    view.strides[dim] = buffer.strides[dim] / buffer.itemsize;
    if (buffer.shape[dim] > 1) offsets |= buffer.strides[dim];
  }
  const Py_ssize_t size = buffer.itemsize;
  const bool is_aligned = buffer.len == 0 || offsets % size == 0;
  PyBuffer_Release(&buffer);
  if (!is_aligned) {
    argument.refuse(PyExc_ValueError, " is not aligned to its ", size, "-byte elements; copy it");
  }
  return view;
}

onchip_tensor read_tensor(const Argument& argument) {
  const nb::handle tensor = argument.array;
  onchip_tensor view{};
  if (attribute(tensor, [] { return "is_cuda"; }).is(Py_True)) {
    view.device = device_of(nb::cast<int>(call_method(tensor, [] { return "get_device"; })));
  } else if (!attribute(tensor, [] { return "is_cpu"; }).is(Py_True)) {
    argument.refuse(PyExc_ValueError, " is on ", text_of(tensor.attr("device")),
                    "; move it to the CPU or a GPU");
  }
  if (call_method(tensor, [] { return "is_neg"; }).is(Py_True)) {
    argument.refuse(PyExc_ValueError, " is a lazily negated view; pass its resolve_neg()");
  }
  view.dtype = dtype_of(argument);
  view.data = address_of(nb::cast<uintptr_t>(call_method(tensor, [] { return "data_ptr"; })));
  const auto shape = nb::cast<nb::tuple>(attribute(tensor, [] { return "shape"; }));
  const auto strides = nb::cast<nb::tuple>(call_method(tensor, [] { return "stride"; }));
  view.ndim = static_cast<int32_t>(shape.size());
  for (int dim = 0; dim < std::min(view.ndim, ONCHIP_MAX_DIMS); ++dim) {
    view.shape[dim] = nb::cast<int64_t>(shape[dim]);
    view.strides[dim] = nb::cast<int64_t>(strides[dim]);
  }
  return view;
}

onchip_tensor view(nb::handle op, nb::handle name, nb::handle array) {
  static ImportedClass arrays("numpy", "ndarray");
  static ImportedClass tensors("torch", "Tensor");
  const Argument argument{op, name, array};
  if (arrays.has(array)) return read_array(argument);
  if (tensors.has(array)) return read_tensor(argument);
  argument.refuse(PyExc_TypeError, " is a ", text_of(array.type().attr("__name__")),
                  "; pass a NumPy array or a PyTorch tensor");
}

}  // namespace

void bind_arrays(nb::module_& module) {
  known_dtypes = nb::dict().release();
  nb::class_<onchip_tensor>(module, "View")
      .def_ro("ndim", &onchip_tensor::ndim)
      .def_prop_ro("address",
                   [](const onchip_tensor& self) { return std::bit_cast<uintptr_t>(self.data); })
      .def_prop_ro("device", [](const onchip_tensor& self) { return index_of(self.device); })
      .def("on", [](onchip_tensor self, int device) {
        self.device = device_of(device);
        return self;
      });
  module.def("view", view, nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace onchip::binding
