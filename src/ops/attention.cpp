#include "ops/attention.h"

#include <vector>

#include "core/math.h"
#include "ops/backends.h"
#include "ops/fusion_checks.h"
#include "ops/score_checks.h"
#include "reference/decoding.h"

namespace onchip::ops {
namespace {

constexpr std::initializer_list<DType> kIndices = {DType::kInt32, DType::kInt64};

// q, k, v and then the index tensors.
std::vector<Argument> inputs_of(const AttendProblem& call) {
  const char* op = call.op();
  if (call.paged) {
    return {{op, "q", call.q},
            {op, "k_pages", call.k},
            {op, "v_pages", call.v},
            {op, "page_table", call.paged->page_table},
            {op, "lengths", call.paged->lengths}};
  }
  std::vector<Argument> inputs = {{op, "q", call.q}, {op, "k", call.k}, {op, "v", call.v}};
  if (call.packed) {
    inputs.push_back({op, "q_offsets", call.packed->q_offsets});
    inputs.push_back({op, "k_offsets", call.packed->k_offsets});
  }
  return inputs;
}

Status check_indices(const Argument& indices, Device device, int rank, const char* meaning) {
  return check_array(indices, kIndices, device, rank, meaning);
}

Status check_offsets(const Argument& offsets, const Tensor& tokens) {
  ONCHIP_TRY(check_indices(offsets, tokens.device, 1, "[sequences + 1]"));
  const int64_t count = offsets.tensor.shape[0];
  if (count == 0) return invalid_value(offsets, " is empty; pass [sequences + 1], from 0");
  for (int64_t i = 0, previous = 0; tokens.device == Device{} && i < count; ++i) {
    const int64_t offset = index_at(offsets.tensor, i);
    if (offset < previous || offset > (i == 0 ? 0 : tokens.shape[2])) {
      return invalid_value(offsets, "[", i, "] is ", offset,
                           "; pass offsets that start at 0, never fall and end within the ",
                           tokens.shape[2], " tokens");
    }
    previous = offset;
  }
  return Status::ok();
}

Status check_packed(const AttendProblem& call, const Argument& q_offsets,
                    const Argument& k_offsets) {
  if (call.q.shape[0] != 1) {
    return invalid_value(q_offsets.op, ": q has shape ", call.q.shape,
                         "; with offsets, pass all sequences as a batch of one");
  }
  if (call.mask)
    return invalid_value(q_offsets.op, ": packed sequences take no mask; pass a padded batch");
  ONCHIP_TRY(check_offsets(q_offsets, call.q));
  ONCHIP_TRY(check_offsets(k_offsets, call.k));
  return check_shape(k_offsets, q_offsets.tensor.shape, "q_offsets's");
}

// Entries for keys that no query sees may hold anything.
Status check_pages(const AttendProblem& call, const Argument& table, const Argument& lengths) {
  const int64_t batch = call.q.shape[0];
  ONCHIP_TRY(check_indices(table, call.q.device, 2, "[batch, pages of a sequence]"));
  ONCHIP_TRY(
      check_shape(table, {batch, table.tensor.shape[1]}, "[q's batch, pages of a sequence]"));
  ONCHIP_TRY(check_operand(lengths, kIndices, call.q.device));
  ONCHIP_TRY(check_shape(lengths, {batch}, "[q's batch]"));
  const int64_t slots = call.k.shape[2];
  for (int64_t index = 0; call.q.device == Device{} && index < batch; ++index) {
    const Sequence sequence = call.sequence(index);
    if (sequence.num_keys < 0 || sequence.num_keys > table.tensor.shape[1] * slots) {
      return invalid_value(lengths, "[", index, "] is ", sequence.num_keys, "; pass from 0 to ",
                           table.tensor.shape[1] * slots, ", the slots in a row of page_table");
    }
    const KeyRange keys = call.keys_seen(sequence, 0, sequence.num_queries - 1);
    for (int64_t key = keys.begin; key < keys.end; key += slots - key % slots) {
      const int64_t page = index_at(table.tensor, index, key / slots);
      if (page < 0 || page >= call.k.shape[0]) {
        return invalid_value(table, "[", index, ", ", key / slots, "] is ", page,
                             "; pass the index of one of the ", call.k.shape[0], " pages");
      }
    }
  }
  return Status::ok();
}

Status check_inputs(const AttendProblem& call, const std::vector<Argument>& inputs) {
  const Argument& v = inputs[2];
  ONCHIP_TRY(check_queries_and_keys(inputs[0], inputs[1], call.paged.has_value()));
  ONCHIP_TRY(check_tokens(v, {call.q.dtype}, call.q.device));
  const Shape& keys = call.k.shape;
  ONCHIP_TRY(check_shape(v, {keys[0], keys[1], keys[2], call.v.shape[3]},
                         "like the keys in all but its dim"));
  ONCHIP_TRY(check_options(v.op, call.options));
  if (call.packed) return check_packed(call, inputs[3], inputs[4]);
  return call.paged ? check_pages(call, inputs[3], inputs[4]) : Status::ok();
}

Status check_outputs(const AttendProblem& call, std::vector<Argument> others) {
  const Shape& q = call.q.shape;
  const Argument out{call.op(), "out", call.out};
  ONCHIP_TRY(check_output(out, call.q.dtype, call.q.device, {q[0], q[1], q[2], call.v.shape[3]},
                          "[batch, heads, queries, v's dim]"));
  for (const Argument& other : others) ONCHIP_TRY(check_apart(out, other));
  if (!call.lse) return Status::ok();
  const Argument lse{out.op, "lse", *call.lse};
  ONCHIP_TRY(check_output(lse, DType::kFloat32, call.q.device, {q[0], q[1], q[2]},
                          "[batch, heads, queries]"));
  others.push_back(out);
  if (call.mask) others.push_back({out.op, "mask", *call.mask});
  for (const Argument& other : others) ONCHIP_TRY(check_apart(lse, other));
  return Status::ok();
}

Status check_scratch_of(const AttendProblem& call, const Backend& backend,
                        std::vector<Argument> others) {
  int64_t needed = 0;
  ONCHIP_TRY(backend.attention_scratch_bytes(call.q, call.v, needed));
  if (needed == 0) return Status::ok();
  const char* op = call.op();
  others.push_back({op, "out", call.out});
  if (call.lse) others.push_back({op, "lse", *call.lse});
  if (call.mask) others.push_back({op, "mask", *call.mask});
  return check_scratch(call.scratch, needed, others);
}

}  // namespace

Status attention_scratch_bytes(const Tensor& q, const Tensor& v, int64_t& num_bytes) {
  ONCHIP_TRY(check_tokens({"attention", "q", q}, kFloatDTypes, q.device));
  if (v.shape.rank != 4) return check_tokens({"attention", "v", v}, kFloatDTypes, q.device);
  const Backend* backend = nullptr;
  ONCHIP_TRY(find_backend(q.device, backend));
  return backend->attention_scratch_bytes(q, v, num_bytes);
}

Status attention(AttendProblem call) {
  std::vector<Argument> inputs = inputs_of(call);
  ONCHIP_TRY(check_inputs(call, inputs));
  if (call.fusions.any()) ONCHIP_TRY(check_fusions(call, inputs));
  const Shape& q = call.q.shape;
  std::optional<Tensor> mask;
  if (call.mask) ONCHIP_TRY(check_mask({call.op(), "mask", *call.mask}, call.q.device));
  ONCHIP_TRY(check_outputs(call, inputs));
  ONCHIP_TRY(broadcast_mask(call.mask ? &*call.mask : nullptr, {call.op(), "out", call.out},
                            {q[0], q[1], q[2], call.most_keys()}, mask));
  call.mask = mask;
  if (call.lse) call.lse->shape = {q[0], q[1], q[2], 1};

  const Backend* backend = nullptr;
  ONCHIP_TRY(find_backend(call.q.device, backend));
  if (call.fusions.any())
    ONCHIP_TRY(check_feature(call.op(), Feature::kAttentionFusions, call.q.device));
  if (Shape{q[0], q[1], q[2]}.empty()) return Status::ok();
  ONCHIP_TRY(check_scratch_of(call, *backend, inputs));
  if (!selects_reference(call.out)) return backend->attention(call);
  reference::fused_attention(call);
  return Status::ok();
}

}  // namespace onchip::ops
