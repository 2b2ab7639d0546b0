// The extension module, and its operations.
#include <array>
#include <string>

#include "baselines/paper_softmax.h"
#include "binding/calls.h"
#include "binding/decoder.h"
#include "binding/tenstorrent.h"

#ifdef ONCHIP_WITH_CUDA
#include "cuda/plan/probs_plan.h"
#include "cuda/runtime/device.h"
#endif

using namespace onchip::binding;

namespace {

// From their fields in order. An empty tuple means none.
onchip_linear_fusions linear_fusions(const nb::tuple& fields) {
  if (fields.empty()) return {};
  return {view_of(fields[0]), nb::cast<double>(fields[1]), view_of(fields[2]),
          nb::cast<int32_t>(fields[3])};
}

onchip_attention_fusions attention_fusions(const nb::tuple& fields) {
  return {view_of(fields[0]),         view_of(fields[1]),          view_of(fields[2]),
          view_of(fields[3]),         nb::cast<double>(fields[4]), view_of(fields[5]),
          nb::cast<double>(fields[6])};
}

// If the call would gain from scratch memory and has none, it only returns how much.
int64_t linear(nb::handle x, const onchip_weight& w, nb::handle bias, const nb::tuple& fused,
               nb::handle out, int32_t split_k, bool batch_invariant, bool overlap,
               uintptr_t stream, uintptr_t scratch, int64_t scratch_bytes) {
  const onchip_linear_options options{split_k, batch_invariant ? 1 : 0, overlap ? 0 : 1,
                                      0,       address_of(scratch),     scratch_bytes};
  const onchip_tensor* x_view = view_of(x);
  const onchip_tensor* bias_view = view_of(bias);
  const onchip_tensor* out_view = view_of(out);
  const onchip_linear_fusions fusions = linear_fusions(fused);
  int64_t wanted = 0;
  call([&] {
    if (scratch_bytes == 0) {
      const onchip_status status =
          onchip_fused_linear_scratch(x_view, &w, &fusions, out_view, &options, &wanted);
      if (status != ONCHIP_OK || wanted > 0) return status;
    }
    return onchip_fused_linear(x_view, &w, bias_view, &fusions, out_view, &options,
                               address_of(stream));
  });
  return wanted;
}

void reference_linear(nb::handle x, const Plain& w, nb::handle bias, const nb::tuple& fused,
                      nb::handle out) {
  const onchip_linear_fusions fusions = linear_fusions(fused);
  call(onchip_reference_fused_linear, view_of(x), w.handle.get(), view_of(bias), &fusions,
       view_of(out));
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
  call(onchip_softmax, view_of(x), dim, view_of(mask), view_of(out), &options, address_of(stream));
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
  call(onchip_attention_key_scores_scratch, view_of(q), &num_bytes);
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
    call(onchip_attention_probs, view_of(q), view_of(k), view_of(mask), view_of(out), &options,
         address_of(stream));
  } else {
    call(onchip_attention_key_scores, view_of(q), view_of(k), view_of(mask), view_of(out), reduce,
         &options, address_of(stream));
  }
}

int64_t attention_scratch(nb::handle q, nb::handle v) {
  int64_t num_bytes = 0;
  call(onchip_attention_scratch, view_of(q), view_of(v), &num_bytes);
  return num_bytes;
}

// `views` are the C function's eight tensors.
void attention(bool paged, const nb::tuple& views, nb::handle fields, uintptr_t scratch,
               int64_t scratch_bytes, uintptr_t stream, const nb::tuple& fused) {
  onchip_score_options options = score_options(fields);
  options.scratch = address_of(scratch);
  options.scratch_bytes = scratch_bytes;
  const auto at = [&](int index) { return view_of(views[index]); };
  if (!fused.empty()) {
    const onchip_attention_fusions fusions = attention_fusions(fused);
    return call(onchip_fused_paged_attention, at(0), at(1), at(2), at(3), at(4), at(5), &fusions,
                at(6), at(7), &options, address_of(stream));
  }
  call(paged ? onchip_paged_attention : onchip_attention, at(0), at(1), at(2), at(3), at(4), at(5),
       at(6), at(7), &options, address_of(stream));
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
  bind_arrays(module);
  bind_weights(module);
  bind_decoder(module);
  module.def("device_name", device_name);
  module.def("paper_softmax", paper_softmax);
  module.def("linear", linear, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
             nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg());
  module.def("softmax", softmax, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
             nb::arg());
  module.def("attention_probs", attention_probs, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg());
  module.def("attention", attention);
  module.def("attention_scratch", attention_scratch);
  onchip::tenstorrent::bind_planner(module);
  module.def("key_scores_scratch", key_scores_scratch);
#ifdef ONCHIP_WITH_CUDA
  module.def("score_visits", score_visits);
#endif
  module.def("reference_linear", reference_linear, nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg(), nb::arg());
}
