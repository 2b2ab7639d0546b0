// The steps on tokens that only move values, and so are the same for every back end on the host.
#pragma once

#include <cstring>

#include "core/tokens.h"

namespace onchip {

inline void embed_on_host(const EmbedProblem& p) {
  const Matrix table = matrix_at(p.table, 0);
  const int size = size_of(table.dtype);
  for (int64_t sequence = 0; sequence < p.tokens.shape[0]; ++sequence) {
    const Matrix out = matrix_at(p.out, sequence);
    for (int64_t i = 0; i < out.rows; ++i) {
      const int64_t token = index_at(p.tokens, sequence, i);
      for (int64_t col = 0; col < out.cols; ++col) {
        token == kNoToken ? std::memset(out.address(i, col), 0, size)
                          : std::memcpy(out.address(i, col), table.address(token, col), size);
      }
    }
  }
}

inline void advance_on_host(const AdvanceProblem& p) {
  for (int64_t sequence = 0; sequence < p.tokens.shape[0]; ++sequence) {
    int32_t& token = int32_at(p.tokens, sequence);
    int32_t& length = int32_at(p.lengths, sequence);
    if (length == 0) token = kNoToken;
    bool ends = token == kNoToken || length >= p.most_tokens;
    for (int64_t i = 0; p.stop_tokens && i < p.stop_tokens->shape[0]; ++i)
      ends = ends || token == int32_at(*p.stop_tokens, i);
    length = ends ? 0 : length + 1;
  }
}

}  // namespace onchip
