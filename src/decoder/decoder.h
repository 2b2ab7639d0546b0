// A model's forward pass, as calls of the operations on the caller's stream. It reads no tensor
// itself and keeps no state, so one captured call serves every step of a generation.
#pragma once

#include "core/tokens.h"
#include "decoder/model.h"

namespace onchip::decoder {

struct Call {
  Tensor tokens;      // [batch, new tokens]; a row's last ones are real, the others kNoToken
  Tensor page_table;  // [batch, pages of a sequence]
  Tensor lengths;     // [batch], with the new tokens
  Scratch cache;      // whole pages
  int64_t page_slots = 0;
  Scratch scratch;
  std::optional<Tensor> logits;  // [batch, vocabulary], of each last token
  std::optional<Tensor> next;    // [batch]; with it, a token is sampled and `lengths` moves on
  Sampling sampling;
  std::optional<Tensor> stop_tokens;
  Stream stream = nullptr;
};

// These take a model that has passed check_model.

// A page holds the keys and values of all layers.
Status page_bytes(const Model& model, int64_t page_slots, int64_t& num_bytes);
Status scratch_bytes(const Model& model, int64_t batch, int64_t num_tokens, int64_t& num_bytes);
Status run(const Model& model, const Call& call);

}  // namespace onchip::decoder
