// A layer is five calls:
//
//   norm, qkv  ->  RoPE, append, attention  ->  o, add  ->  norm, gate and up  ->  down, add
#include "decoder/decoder.h"

#include <cmath>

#include "decoder/model_checks.h"
#include "decoder/workspace.h"
#include "ops/attention.h"
#include "ops/linear.h"
#include "ops/tokens.h"

namespace onchip::decoder {
namespace {

using Fusions = LinearFusions<Tensor>;

// `linear` and `attend` either run or ask for their scratch memory.
template <class Linear, class Attend>
Status for_each_layer(const Model& model, const Workspace& space, const Linear& linear,
                      const Attend& attend) {
  const Tensor& x = space.hidden;
  const double eps = model.norm_eps;
  for (int64_t index = 0; index < std::ssize(model.layers); ++index) {
    const Layer& layer = model.layers[index];
    int64_t first = 0;
    for (const Projection& part : layer.qkv) {
      const Tensor out = sliced(space.qkv, 2, first, part.w.spec.n);
      ONCHIP_TRY(linear(x, part, out, {layer.attention_norm, eps}));
      first += part.w.spec.n;
    }
    ONCHIP_TRY(attend(index));
    const Tensor inner = sliced(space.inner, 2, 0, layer.down.w.spec.k);
    ONCHIP_TRY(linear(space.attended, layer.o, x, {.residual = x}));
    ONCHIP_TRY(linear(x, layer.gate_up, inner, {layer.mlp_norm, eps, Activation::kSwiGlu}));
    ONCHIP_TRY(linear(inner, layer.down, x, {.residual = x}));
  }
  return Status::ok();
}

template <class Linear>
Status packed_head(const Model& model, const Workspace& space, const Tensor& logits,
                   const Linear& linear) {
  return linear(last_tokens(space.hidden), {*model.head, {}}, logits, {model.norm, model.norm_eps});
}

Status check_sizes(const Model& model, int64_t batch, int64_t num_tokens) {
  if (num_tokens > model.context) {
    return invalid_value(kOp, ": there are ", num_tokens, " tokens, but the model's context is ",
                         model.context);
  }
  ONCHIP_TRY(check_count("the batch", batch));
  return check_count("the number of new tokens", num_tokens, kMaxWeightDim / batch);
}

// All but the memory, whose size follows from these.
Status check_tensors(const Model& model, const Call& call, std::vector<Argument>& inputs,
                     std::vector<Argument>& outputs) {
  const auto add = [&](std::vector<Argument>& list, const char* name, const Tensor& tensor,
                       DType dtype, int rank, const char* meaning) {
    return check_array(list.emplace_back(Argument{kOp, name, tensor}), {dtype}, model.device(),
                       rank, meaning);
  };
  const auto output = [&](const char* name, const Tensor& tensor, DType dtype, const Shape& shape,
                          const char* meaning) {
    ONCHIP_TRY(add(outputs, name, tensor, dtype, shape.rank, meaning));
    ONCHIP_TRY(check_shape(outputs.back(), shape, meaning));
    return check_writable(outputs.back());
  };
  const int64_t batch = call.tokens.shape[0];
  ONCHIP_TRY(add(inputs, "tokens", call.tokens, DType::kInt32, 2, "[batch, new tokens]"));
  ONCHIP_TRY(check_sizes(model, batch, call.tokens.shape[1]));
  ONCHIP_TRY(
      add(inputs, "page_table", call.page_table, DType::kInt32, 2, "[batch, pages of a sequence]"));
  if (call.stop_tokens)
    ONCHIP_TRY(add(inputs, "stop_tokens", *call.stop_tokens, DType::kInt32, 1, "a list"));
  ONCHIP_TRY(output("lengths", call.lengths, DType::kInt32, {batch}, "[batch]"));
  if (call.logits) {
    ONCHIP_TRY(output("logits", *call.logits, DType::kFloat32, {batch, model.vocabulary()},
                      "[batch, vocabulary]"));
  }
  return call.next ? output("next", *call.next, DType::kInt32, {batch}, "[batch]") : Status::ok();
}

Status check_call(const Model& model, const Call& call) {
  std::vector<Argument> seen;
  std::vector<Argument> outputs;
  ONCHIP_TRY(check_tensors(model, call, seen, outputs));
  if (call.next) ONCHIP_TRY(ops::check_sampling(kOp, call.sampling));
  ONCHIP_TRY(check_count("page_slots", call.page_slots));
  const Cache cache(model, call.page_slots, call.cache);
  if (cache.all().shape[0] < 1 ||
      reinterpret_cast<uintptr_t>(call.cache.data) % kWeightAlignment != 0) {
    return invalid_value(kOp, ": cache has ", call.cache.num_bytes, " bytes at ", call.cache.data,
                         "; pass pages of ", cache.page_bytes(), ", aligned to ", kWeightAlignment);
  }
  outputs.push_back({kOp, "cache", cache.all()});
  ONCHIP_TRY(check_operand(outputs.back(), {model.dtype()}, model.device()));
  for (const Argument& output : outputs) {
    for (const Argument& other : seen) {
      // The tokens have been read by the time the next ones are written.
      const bool feeds_back =
          call.next && &output.tensor == &*call.next && &other.tensor == &call.tokens;
      if (!feeds_back) ONCHIP_TRY(check_apart(output, other));
    }
    seen.push_back(output);
  }
  const Workspace space(model, call.tokens.shape[0], call.tokens.shape[1], nullptr);
  return check_scratch(call.scratch, std::max(space.num_bytes(), call.scratch.num_bytes), seen);
}

class Pass {
 public:
  Pass(const Model& model, const Call& call)
      : model_(model),
        call_(call),
        space_(model, call.tokens.shape[0], call.tokens.shape[1], call.scratch.data),
        cache_(model, call.page_slots, call.cache),
        scratch_(space_.rest_of(call.scratch)) {}

  [[nodiscard]] Status run() const {
    const auto linear = [&](const Tensor& x, const Projection& projection, const Tensor& out,
                            const Fusions& fusions) {
      return ops::linear(x, projection.w, projection.bias ? &*projection.bias : nullptr, out,
                         {.scratch = scratch_}, call_.stream, fusions);
    };
    ONCHIP_TRY(check_pages());
    ONCHIP_TRY(ops::embed({model_.embeddings, call_.tokens, space_.hidden, call_.stream}));
    ONCHIP_TRY(
        for_each_layer(model_, space_, linear, [&](int64_t layer) { return attend(layer); }));
    if (!call_.logits && !call_.next) return Status::ok();

    const Tensor logits = call_.logits.value_or(space_.logits);
    ONCHIP_TRY(model_.head
                   ? packed_head(model_, space_, logits, linear)
                   : ops::output_head({last_tokens(space_.hidden), *model_.dense_head, model_.norm,
                                       model_.norm_eps, logits, call_.stream}));
    if (!call_.next) return Status::ok();
    const int64_t room = std::min(model_.context, call_.page_table.shape[1] * call_.page_slots);
    ONCHIP_TRY(ops::sample({logits, call_.lengths, *call_.next, call_.sampling, call_.stream}));
    return ops::advance({*call_.next, call_.lengths, call_.stop_tokens, room, call_.stream});
  }

 private:
  [[nodiscard]] AttendProblem attention_of(int64_t layer, int64_t q_heads) const {
    const int64_t dim = model_.head_dim;
    AttendProblem problem;
    problem.q = heads_of(space_.qkv, 0, q_heads, dim);
    problem.k = cache_.keys(layer);
    problem.v = cache_.values(layer);
    problem.out = heads_of(space_.attended, 0, q_heads, dim);
    problem.paged = {call_.page_table, call_.lengths};
    problem.options = {.scale = 1 / std::sqrt(dim),
                       .causal = Causal::kBottomRight,
                       .window = model_.layers[layer].window};
    problem.stream = call_.stream;
    problem.scratch = scratch_;
    return problem;
  }

  // The layer that sees most may not be the first. With no heads, attention only checks its pages.
  [[nodiscard]] Status check_pages() const {
    const auto reach = [](const Layer& layer) {
      return layer.window == 0 ? INT64_MAX : layer.window;
    };
    const auto widest = std::ranges::max_element(model_.layers, {}, reach);
    return ops::attention(attention_of(widest - model_.layers.begin(), 0));
  }

  [[nodiscard]] Status attend(int64_t index) const {
    const Layer& layer = model_.layers[index];
    const auto new_heads = [&](int64_t first) {
      return heads_of(space_.qkv, first, model_.kv_heads, model_.head_dim);
    };
    AttendProblem problem = attention_of(index, model_.q_heads);
    problem.fusions = {.k = new_heads(model_.q_heads),
                       .v = new_heads(model_.q_heads + model_.kv_heads),
                       .q_norm = layer.q_norm,
                       .k_norm = layer.k_norm,
                       .norm_eps = model_.norm_eps,
                       .inv_freq = model_.inv_freq,
                       .rope_factor = model_.rope_factor};
    return ops::attention(problem);
  }

  const Model& model_;
  const Call& call_;
  Workspace space_;
  Cache cache_;
  Scratch scratch_;
};

}  // namespace

Status page_bytes(const Model& model, int64_t page_slots, int64_t& num_bytes) {
  ONCHIP_TRY(check_count("page_slots", page_slots));
  num_bytes = Cache(model, page_slots, {}).page_bytes();
  return Status::ok();
}

Status scratch_bytes(const Model& model, int64_t batch, int64_t num_tokens, int64_t& num_bytes) {
  ONCHIP_TRY(check_sizes(model, batch, num_tokens));
  // The queries look at addresses but read nothing. No real tensor lies up here.
  const Workspace space(model, batch, num_tokens, std::bit_cast<void*>(uintptr_t{1} << 62));
  int64_t most = 0;
  int64_t needed = 0;
  const auto note = [&](Status status) {
    most = std::max(most, needed);
    return status;
  };
  const auto linear = [&](const Tensor& x, const Projection& projection, const Tensor& out,
                          const Fusions& fusions) {
    return note(ops::linear_scratch_bytes(x, projection.w, out, {}, needed, fusions));
  };
  const auto attend = [&](int64_t /*layer*/) {
    return note(ops::attention_scratch_bytes(heads_of(space.qkv, 0, model.q_heads, model.head_dim),
                                             heads_of(space.qkv, 0, model.kv_heads, model.head_dim),
                                             needed));
  };
  ONCHIP_TRY(for_each_layer(model, space, linear, attend));
  if (model.head) ONCHIP_TRY(packed_head(model, space, space.logits, linear));
  num_bytes = space.num_bytes() + most;
  return Status::ok();
}

Status run(const Model& model, const Call& call) {
  ONCHIP_TRY(check_call(model, call));
  return Pass(model, call).run();
}

}  // namespace onchip::decoder
