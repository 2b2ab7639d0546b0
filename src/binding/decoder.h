// The output head, sampling and whole models for Python. Tuples hold the C structs' fields in
// order.
#pragma once

#include "binding/calls.h"
#include "onchip/decoder.h"

namespace onchip::binding {

// It points into the tuple's views and weights, which the caller keeps alive.
class ModelViews {
 public:
  explicit ModelViews(const nb::tuple& m) {
    for (const nb::handle fields : m[1]) add_layer(nb::cast<nb::tuple>(fields));
    const auto count = [&](int index) { return nb::cast<int64_t>(m[index]); };
    model_ = {view_of(m[0]),
              layers_.data(),
              std::ssize(layers_),
              view_of(m[2]),
              weight(m[3]),
              view_of(m[4]),
              view_of(m[5]),
              nb::cast<double>(m[6]),
              nb::cast<double>(m[7]),
              count(8),
              count(9),
              count(10),
              count(11)};
  }
  ModelViews(const ModelViews&) = delete;

  [[nodiscard]] const onchip_model* get() const { return &model_; }

 private:
  static const onchip_weight* weight(nb::handle w) {
    return w.is_none() ? nullptr : nb::cast<const onchip_weight*>(w);
  }

  static onchip_projection projection(nb::handle pair) {
    return {weight(pair[0]), view_of(pair[1])};
  }

  void add_layer(const nb::tuple& l) {
    const nb::object qkv = l[1];
    const auto part = [&](size_t i) {
      return i < nb::len(qkv) ? projection(qkv[i]) : onchip_projection{};
    };
    layers_.push_back({view_of(l[0]),
                       {part(0), part(1), part(2)},
                       view_of(l[2]),
                       view_of(l[3]),
                       projection(l[4]),
                       view_of(l[5]),
                       projection(l[6]),
                       projection(l[7]),
                       nb::cast<int64_t>(l[8])});
  }

  std::vector<onchip_layer> layers_;
  onchip_model model_{};
};

inline onchip_sampling sampling_of(nb::handle fields) {
  const auto [temperature, top_k, top_p, seed] =
      nb::cast<std::tuple<double, int64_t, double, uint64_t>>(fields);
  return {temperature, top_k, top_p, seed};
}

class Decoder {
 public:
  explicit Decoder(const nb::tuple& model) {
    onchip_decoder* decoder = nullptr;
    call(onchip_decoder_create, ModelViews(model).get(), &decoder);
    handle_ = {decoder, onchip_decoder_free};
  }

  [[nodiscard]] int64_t page_bytes(int64_t page_slots) const {
    int64_t num_bytes = 0;
    call(onchip_decoder_page_bytes, handle_.get(), page_slots, &num_bytes);
    return num_bytes;
  }

  [[nodiscard]] int64_t scratch_bytes(int64_t batch, int64_t num_tokens) const {
    int64_t num_bytes = 0;
    call(onchip_decoder_scratch, handle_.get(), batch, num_tokens, &num_bytes);
    return num_bytes;
  }

  // `views` are the call's six tensors.
  void run(const nb::tuple& views, uintptr_t cache, int64_t cache_bytes, int64_t page_slots,
           uintptr_t scratch, int64_t scratch_bytes, nb::handle sampling, uintptr_t stream) const {
    const auto at = [&](int index) { return view_of(views[index]); };
    const onchip_decoder_call pass{at(0),
                                   at(1),
                                   at(2),
                                   address_of(cache),
                                   cache_bytes,
                                   page_slots,
                                   address_of(scratch),
                                   scratch_bytes,
                                   at(3),
                                   at(4),
                                   at(5),
                                   sampling_of(sampling)};
    call(onchip_decoder_run, handle_.get(), &pass, address_of(stream));
  }

 private:
  std::shared_ptr<onchip_decoder> handle_;
};

inline void bind_decoder(nb::module_& module) {
  nb::class_<Decoder>(module, "Decoder")
      .def(nb::init<const nb::tuple&>())
      .def("page_bytes", &Decoder::page_bytes)
      .def("scratch_bytes", &Decoder::scratch_bytes)
      .def("run", &Decoder::run);
  module.def("check_decoder_device",
             [](int device) { call(onchip_decoder_check_device, device_of(device)); });
  module.def(
      "rope_frequencies", [](double theta, double factor, double context, double low, double high,
                             int32_t scaling, bool whole_steps, nb::handle out) {
        const onchip_rope rope{theta, factor, context, low, high, scaling, whole_steps ? 1 : 0};
        call(onchip_rope_frequencies, &rope, view_of(out));
      });
  module.def("output_head", [](const nb::tuple& views, double eps, uintptr_t stream) {
    call(onchip_output_head, view_of(views[0]), view_of(views[1]), view_of(views[2]), eps,
         view_of(views[3]), address_of(stream));
  });
  module.def("sample", [](const nb::tuple& views, nb::handle fields, bool exact, uintptr_t stream) {
    const auto at = [&](int index) { return view_of(views[index]); };
    const onchip_sampling sampling = sampling_of(fields);
    if (exact) return call(onchip_reference_sample, at(0), at(1), at(2), &sampling);
    call(onchip_sample, at(0), at(1), at(2), &sampling, address_of(stream));
  });
}

}  // namespace onchip::binding
