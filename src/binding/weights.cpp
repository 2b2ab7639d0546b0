// Weights for Python.
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "binding/calls.h"
#include "core/plain_weight.h"

namespace onchip::binding {
namespace {

template <class Function, class... Arguments>
Plain make_plain(Function function, Arguments... arguments) {
  onchip_plain* plain = nullptr;
  call(function, arguments..., &plain);
  return {{plain, onchip_plain_free}};
}

void bind_form(nb::module_& module) {
  nb::class_<onchip_plain_form>(module, "Form")
      .def_ro("n", &onchip_plain_form::n)
      .def_ro("k", &onchip_plain_form::k)
      .def_ro("num_groups", &onchip_plain_form::num_groups)
      .def_ro("group_size", &onchip_plain_form::group_size)
      .def_ro("scale_dtype", &onchip_plain_form::scale_dtype)
      .def_ro("zero_points", &onchip_plain_form::zero_points)
      .def_ro("act_order", &onchip_plain_form::act_order)
      .def_ro("needs_g_idx", &onchip_plain_form::needs_g_idx)
      .def_ro("gguf_type", &onchip_plain_form::gguf_type)
      .def_ro("gguf_row_bytes", &onchip_plain_form::gguf_row_bytes);
}

void bind_plain(nb::module_& module) {
  nb::class_<Plain>(module, "Plain")
      .def_prop_ro("warning",
                   [](const Plain& plain) -> std::optional<std::string> {
                     const char* warning = onchip_plain_warning(plain.handle.get());
                     return warning != nullptr ? std::optional<std::string>(warning) : std::nullopt;
                   })
      .def("dequantize",
           [](const Plain& plain, nb::handle out) {
             call(onchip_plain_dequantize, plain.handle.get(), view_of(out));
           })
      .def("form",
           [](const Plain& plain) {
             onchip_plain_form form{};
             call(onchip_plain_get_form, plain.handle.get(), &form);
             return form;
           })
      .def("shard",
           [](const Plain& plain, int32_t dim, int64_t index, int64_t count) {
             return make_plain(onchip_plain_shard, plain.handle.get(), dim, index, count);
           })
      .def(
          "to_compressed_tensors",
          [](const Plain& plain, nb::handle packed, nb::handle scale, nb::handle zero_point,
             nb::handle g_idx) {
            call(onchip_plain_to_compressed_tensors, plain.handle.get(), view_of(packed),
                 view_of(scale), view_of(zero_point), view_of(g_idx));
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("to_gguf",
           [](const Plain& plain, nb::handle blocks) {
             call(onchip_plain_to_gguf, plain.handle.get(), view_of(blocks));
           })
      .def("describe", [](const Plain& plain, int device) {
        onchip_weight w{};
        call(onchip_weight_describe, plain.handle.get(), device_of(device), &w);
        return w;
      });
  module.def("interleave", [](const Plain& gate, const Plain& up) {
    return make_plain(onchip_plain_interleave, gate.handle.get(), up.handle.get());
  });
  module.def("concat", [](const std::vector<Plain>& parts) {
    std::vector<const onchip_plain*> handles(parts.size());
    std::ranges::transform(parts, handles.begin(),
                           [](const Plain& part) { return part.handle.get(); });
    return make_plain(onchip_plain_concat, handles.data(), handles.size());
  });
}

void bind_formats(nb::module_& module) {
  module.def(
      "from_gptq",
      [](nb::handle qweight, nb::handle qzeros, nb::handle scales, nb::handle g_idx,
         int64_t group_size, int32_t version) {
        return make_plain(onchip_plain_from_gptq, view_of(qweight), view_of(qzeros),
                          view_of(scales), view_of(g_idx), group_size, version);
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  module.def("from_awq",
             [](nb::handle qweight, nb::handle qzeros, nb::handle scales, int64_t group_size) {
               return make_plain(onchip_plain_from_awq, view_of(qweight), view_of(qzeros),
                                 view_of(scales), group_size);
             });
  module.def(
      "from_compressed_tensors",
      [](nb::handle packed, nb::handle scale, nb::handle zero_point, nb::handle g_idx,
         std::optional<std::array<int64_t, 2>> shape, int64_t group_size) {
        return make_plain(onchip_plain_from_compressed_tensors, view_of(packed), view_of(scale),
                          view_of(zero_point), view_of(g_idx), shape ? shape->data() : nullptr,
                          group_size);
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg());
  module.def("from_gguf", [](nb::handle blocks, int32_t type, int64_t n, int64_t k) {
    return make_plain(onchip_plain_from_gguf, view_of(blocks), type, n, k);
  });
  module.def("gguf_dequantize", [](nb::handle blocks, int32_t type, nb::handle out) {
    call(onchip_gguf_dequantize, view_of(blocks), type, view_of(out));
  });
  module.def("quantize", [](nb::handle dense, int64_t group_size, bool symmetric) {
    return make_plain(onchip_plain_quantize, view_of(dense), group_size, symmetric ? 1 : 0);
  });
}

// A descriptor as integers, which a compiled PyTorch graph can hold: n, k, bytes, device type,
// layout.
constexpr size_t kNumSizes = 4;
using Fields = std::array<int64_t, kNumSizes + std::extent_v<decltype(onchip_weight::layout)>>;

Fields fields_of(const onchip_weight& w) {
  Fields fields{w.n, w.k, w.num_bytes, w.device.type};
  std::ranges::copy(w.layout, fields.begin() + kNumSizes);
  return fields;
}

onchip_weight from_fields(const Fields& fields, int device, uintptr_t address, int64_t num_bytes) {
  onchip_weight w{address_of(address), num_bytes, fields[0], fields[1], device_of(device), 0, {}};
  std::copy(fields.begin() + kNumSizes, fields.end(), w.layout);
  if (fields_of(w) != fields) {
    throw nb::value_error(
        "linear: the packed weight was resized or moved to another kind of device; move its module "
        "with to()");
  }
  return w;
}

void bind_packed(nb::module_& module) {
  nb::class_<onchip_weight>(module, "Packed")
      .def_ro("n", &onchip_weight::n)
      .def_ro("k", &onchip_weight::k)
      .def_ro("num_bytes", &onchip_weight::num_bytes)
      .def_prop_ro("address",
                   [](const onchip_weight& w) { return std::bit_cast<uintptr_t>(w.data); })
      .def("fields", fields_of)
      .def_static("from_fields", from_fields)
      .def("at",
           [](onchip_weight w, uintptr_t address) {
             w.data = address_of(address);
             w.settled = 0;
             return w;
           })
      .def("pack",
           [](onchip_weight& w, const Plain& plain, uintptr_t stream) {
             call(onchip_weight_pack, plain.handle.get(), &w, address_of(stream));
           })
      .def("unpack",
           [](const onchip_weight& w, uintptr_t stream) {
             return make_plain(onchip_weight_unpack, &w, address_of(stream));
           })
      .def("copy", [](onchip_weight& w, const onchip_weight& from, uintptr_t stream) {
        call(onchip_weight_copy, &from, &w, address_of(stream));
      });
}

}  // namespace

void bind_weights(nb::module_& module) {
  module.attr("max_weight_dim") = kMaxWeightDim;
  bind_form(module);
  bind_plain(module);
  bind_formats(module);
  bind_packed(module);
}

}  // namespace onchip::binding
