// The C API for Python. Arrays arrive as tuples of address, sizes and strides, so the module links
// to no array library and one wheel serves every version of NumPy and PyTorch.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "baselines/paper_softmax.h"
#include "binding/tenstorrent.h"
#include "onchip/onchip.h"

#ifdef ONCHIP_WITH_CUDA
#include "cuda/plan/probs_plan.h"
#include "cuda/runtime/device.h"
#endif

namespace nb = nanobind;

namespace {

void* address_of(uintptr_t address) { return std::bit_cast<void*>(address); }

// -1 is the CPU, as torch.Tensor.get_device() has it, and -2 a Tenstorrent chip.
onchip_device device_of(int index) {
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

PyObject* exception_for(onchip_status status) {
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
             call(onchip_plain_dequantize, plain.handle.get(), View(out).get());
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
            call(onchip_plain_to_compressed_tensors, plain.handle.get(), View(packed).get(),
                 View(scale).get(), View(zero_point).get(), View(g_idx).get());
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("to_gguf",
           [](const Plain& plain, nb::handle blocks) {
             call(onchip_plain_to_gguf, plain.handle.get(), View(blocks).get());
           })
      .def("describe", [](const Plain& plain, int device) {
        onchip_weight w{};
        call(onchip_weight_describe, plain.handle.get(), device_of(device), &w);
        return w;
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
        return make_plain(onchip_plain_from_gptq, View(qweight).get(), View(qzeros).get(),
                          View(scales).get(), View(g_idx).get(), group_size, version);
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  module.def("from_awq",
             [](nb::handle qweight, nb::handle qzeros, nb::handle scales, int64_t group_size) {
               return make_plain(onchip_plain_from_awq, View(qweight).get(), View(qzeros).get(),
                                 View(scales).get(), group_size);
             });
  module.def(
      "from_compressed_tensors",
      [](nb::handle packed, nb::handle scale, nb::handle zero_point, nb::handle g_idx,
         std::optional<std::array<int64_t, 2>> shape, int64_t group_size) {
        return make_plain(onchip_plain_from_compressed_tensors, View(packed).get(),
                          View(scale).get(), View(zero_point).get(), View(g_idx).get(),
                          shape ? shape->data() : nullptr, group_size);
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg());
  module.def("from_gguf", [](nb::handle blocks, int32_t type, int64_t n, int64_t k) {
    return make_plain(onchip_plain_from_gguf, View(blocks).get(), type, n, k);
  });
  module.def("gguf_dequantize", [](nb::handle blocks, int32_t type, nb::handle out) {
    call(onchip_gguf_dequantize, View(blocks).get(), type, View(out).get());
  });
  module.def("quantize", [](nb::handle dense, int64_t group_size, bool symmetric) {
    return make_plain(onchip_plain_quantize, View(dense).get(), group_size, symmetric ? 1 : 0);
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

// If the call would gain from scratch memory and has none, it only returns how much.
int64_t linear(nb::handle x, const onchip_weight& w, nb::handle bias, nb::handle out,
               int32_t split_k, bool batch_invariant, bool overlap, uintptr_t stream,
               uintptr_t scratch, int64_t scratch_bytes) {
  const onchip_linear_options options{split_k, batch_invariant ? 1 : 0, overlap ? 0 : 1,
                                      0,       address_of(scratch),     scratch_bytes};
  const View x_view(x);
  const View bias_view(bias);
  const View out_view(out);
  int64_t wanted = 0;
  call([&] {
    if (scratch_bytes == 0) {
      const onchip_status status =
          onchip_linear_scratch(x_view.get(), &w, out_view.get(), &options, &wanted);
      if (status != ONCHIP_OK || wanted > 0) return status;
    }
    return onchip_linear(x_view.get(), &w, bias_view.get(), out_view.get(), &options,
                         address_of(stream));
  });
  return wanted;
}

void reference_linear(nb::handle x, const Plain& w, nb::handle bias, nb::handle out) {
  call(onchip_reference_linear, View(x).get(), w.handle.get(), View(bias).get(), View(out).get());
}

// (scale, softcap, causal, window, overlap)
onchip_score_options score_options(nb::handle fields) {
  const auto [scale, softcap, causal, window, overlap] =
      nb::cast<std::tuple<double, double, int32_t, int64_t, bool>>(fields);
  return {scale, softcap, window, causal, overlap ? 0 : 1, nullptr, 0};
}

void softmax(nb::handle x, int32_t dim, nb::handle mask, nb::handle out, nb::handle fields,
             uintptr_t stream) {
  const onchip_score_options options = score_options(fields);
  call(onchip_softmax, View(x).get(), dim, View(mask).get(), View(out).get(), &options,
       address_of(stream));
}

#ifdef ONCHIP_WITH_CUDA
// For `bench sram`, and not in the C API: how often the GPU's plan computes a score.
int score_visits(int device, int heads, int tokens, int dim) {
  namespace cuda = onchip::cuda;
  const cuda::Gpu* gpu = nullptr;
  if (const onchip::Status status = cuda::find_gpu(device, gpu); !status.is_ok()) {
    throw std::runtime_error(status.message());
  }
  const cuda::ProbsShape shape{
      .num_heads = heads, .num_queries = tokens, .num_keys = tokens, .head_dim = dim};
  return cuda::plan_probs(shape, gpu->info).front().kernel.num_sweeps();
}
#endif

int64_t key_scores_scratch(nb::handle q) {
  int64_t num_bytes = 0;
  call(onchip_attention_key_scores_scratch, View(q).get(), &num_bytes);
  return num_bytes;
}

// `reduce` is 0 for the probabilities themselves.
void attention_probs(nb::handle q, nb::handle k, nb::handle mask, nb::handle out, int32_t reduce,
                     nb::handle fields, uintptr_t scratch, int64_t scratch_bytes,
                     uintptr_t stream) {
  onchip_score_options options = score_options(fields);
  options.scratch = address_of(scratch);
  options.scratch_bytes = scratch_bytes;
  if (reduce == 0) {
    call(onchip_attention_probs, View(q).get(), View(k).get(), View(mask).get(), View(out).get(),
         &options, address_of(stream));
  } else {
    call(onchip_attention_key_scores, View(q).get(), View(k).get(), View(mask).get(),
         View(out).get(), reduce, &options, address_of(stream));
  }
}

// `views` are the C function's eight tensors.
void attention(bool paged, const nb::tuple& views, nb::handle fields, uintptr_t stream) {
  const onchip_score_options options = score_options(fields);
  const auto at = [&](int index) { return View(views[index]); };
  call(paged ? onchip_paged_attention : onchip_attention, at(0).get(), at(1).get(), at(2).get(),
       at(3).get(), at(4).get(), at(5).get(), at(6).get(), at(7).get(), &options,
       address_of(stream));
}

std::string device_name(int device) {
  std::array<char, 256> name{};
  call(onchip_device_name, device_of(device), name.data(), name.size());
  return name.data();
}

// Not in the C API; the caller has checked both matrices.
void paper_softmax(uintptr_t x, uintptr_t out, int64_t rows, int64_t cols, bool cached) {
  const nb::gil_scoped_release release;
  (cached ? onchip::baselines::softmax_cached : onchip::baselines::softmax_recomputed)(
      static_cast<const float*>(address_of(x)), static_cast<float*>(address_of(out)), rows, cols);
}

}  // namespace

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // a debugger that holds a frame at exit would set them off
  module.attr("version") = onchip_version();
  bind_form(module);
  bind_plain(module);
  bind_formats(module);
  bind_packed(module);
  module.def("device_name", device_name);
  module.def("paper_softmax", paper_softmax);
  module.def("linear", linear, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
             nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg());
  module.def("softmax", softmax, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
             nb::arg());
  module.def("attention_probs", attention_probs, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg());
  module.def("attention", attention);
  onchip::tenstorrent::bind_planner(module);
  module.def("key_scores_scratch", key_scores_scratch);
#ifdef ONCHIP_WITH_CUDA
  module.def("score_visits", score_visits);
#endif
  module.def("reference_linear", reference_linear, nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg());
}
