// The extension module, and its operations.
#include <array>
#include <string>

#include "baselines/paper_softmax.h"
#include "binding/calls.h"
#include "binding/decoder.h"
#include "binding/fusions.h"
#include "binding/tenstorrent.h"

#ifdef ONCHIP_WITH_CUDA
#include "cuda/plan/probs_plan.h"
#include "cuda/runtime/device.h"
#endif

using namespace onchip::binding;

namespace {

// If the call would gain from scratch memory and has none, it only returns how much.
int64_t linear(nb::handle x, const onchip_weight& w, nb::handle bias, const nb::tuple& fused,
               nb::handle out, int32_t split_k, bool batch_invariant, bool overlap,
               uintptr_t stream, uintptr_t scratch, int64_t scratch_bytes) {
  const onchip_linear_options options{split_k, batch_invariant ? 1 : 0, overlap ? 0 : 1,
                                      0,       address_of(scratch),     scratch_bytes};
  const View x_view(x);
  const View bias_view(bias);
  const View out_view(out);
  const LinearFusionViews fusions(fused);
  int64_t wanted = 0;
  call([&] {
    if (scratch_bytes == 0) {
      const onchip_status status = onchip_fused_linear_scratch(x_view.get(), &w, fusions.get(),
                                                               out_view.get(), &options, &wanted);
      if (status != ONCHIP_OK || wanted > 0) return status;
    }
    return onchip_fused_linear(x_view.get(), &w, bias_view.get(), fusions.get(), out_view.get(),
                               &options, address_of(stream));
  });
  return wanted;
}

void reference_linear(nb::handle x, const Plain& w, nb::handle bias, const nb::tuple& fused,
                      nb::handle out) {
  call(onchip_reference_fused_linear, View(x).get(), w.handle.get(), View(bias).get(),
       LinearFusionViews(fused).get(), View(out).get());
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

int64_t attention_scratch(nb::handle q, nb::handle v) {
  int64_t num_bytes = 0;
  call(onchip_attention_scratch, View(q).get(), View(v).get(), &num_bytes);
  return num_bytes;
}

// `views` are the C function's eight tensors.
void attention(bool paged, const nb::tuple& views, nb::handle fields, uintptr_t scratch,
               int64_t scratch_bytes, uintptr_t stream, const nb::tuple& fused) {
  onchip_score_options options = score_options(fields);
  options.scratch = address_of(scratch);
  options.scratch_bytes = scratch_bytes;
  const auto at = [&](int index) { return View(views[index]); };
  if (!fused.empty()) {
    return call(onchip_fused_paged_attention, at(0).get(), at(1).get(), at(2).get(), at(3).get(),
                at(4).get(), at(5).get(), AttentionFusionViews(fused).get(), at(6).get(),
                at(7).get(), &options, address_of(stream));
  }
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
