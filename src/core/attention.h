// Whole attention, softmax(scale * q k^T + mask) v, over dense, packed or paged sequences.
#pragma once

#include "core/fusions.h"
#include "core/scores.h"

namespace onchip {

// An entry of an int32 or int64 tensor of one or two dimensions, in host memory.
inline int64_t index_at(const Tensor& tensor, int64_t row, int64_t col = 0) {
  const int64_t offset = row * tensor.strides[0] + (col == 0 ? 0 : col * tensor.strides[1]);
  return tensor.dtype == DType::kInt32 ? tensor.as<int32_t>()[offset]
                                       : tensor.as<int64_t>()[offset];
}

// Queries that attend to one list of keys.
struct Sequence {
  int64_t batch = 0;
  int64_t first_query = 0;
  int64_t num_queries = 0;
  int64_t first_key = 0;
  int64_t num_keys = 0;

  // The queries are the last tokens.
  [[nodiscard]] int64_t position_of(int64_t query) const { return num_keys - num_queries + query; }
};

// Sequence i has the tokens from offset i up to offset i + 1, in a batch of one.
struct PackedSequences {
  Tensor q_offsets;
  Tensor k_offsets;
};

// k and v are [pages, key heads, slots, dim].
struct PagedSequences {
  Tensor page_table;  // [batch, pages of a sequence]
  Tensor lengths;     // [batch]
};

// The functions read the index tensors, so they serve the host only.
struct AttendProblem {
  Tensor q;  // [batch, heads, queries, dim]; it has queries
  Tensor k;
  Tensor v;
  std::optional<Tensor> mask;  // [batch, heads, queries, keys]
  Tensor out;                  // [batch, heads, queries, v's dim]
  std::optional<Tensor> lse;   // [batch, heads, queries, 1]
  std::optional<PackedSequences> packed;
  std::optional<PagedSequences> paged;
  ScoreOptions options;
  Stream stream = nullptr;
  Scratch scratch{};
  AttendFusions fusions{};  // only with `paged`

  [[nodiscard]] const char* op() const { return paged ? "paged_attention" : "attention"; }

  // That a sequence has room for.
  [[nodiscard]] int64_t most_keys() const {
    return k.shape[2] * (paged ? paged->page_table.shape[1] : 1);
  }

  [[nodiscard]] int64_t group_heads() const { return q.shape[1] / k.shape[1]; }

  // Packed queries past the last offset count as one more sequence, with no keys.
  [[nodiscard]] int64_t num_sequences() const {
    return packed ? packed->q_offsets.shape[0] : q.shape[0];
  }

  [[nodiscard]] Sequence sequence(int64_t index) const {
    if (!packed)
      return {index, 0, q.shape[2], 0, paged ? index_at(paged->lengths, index) : k.shape[2]};
    const int64_t first_query = index_at(packed->q_offsets, index);
    const int64_t first_key = index_at(packed->k_offsets, index);
    if (index + 1 == num_sequences())
      return {0, first_query, q.shape[2] - first_query, first_key, 0};
    return {0, first_query, index_at(packed->q_offsets, index + 1) - first_query, first_key,
            index_at(packed->k_offsets, index + 1) - first_key};
  }

  [[nodiscard]] KeyRange keys_seen(const Sequence& sequence, int64_t first, int64_t last) const {
    return Band(options, sequence.num_queries, sequence.num_keys).keys_of(first, last);
  }

  // One head's rows of q, the mask, out or lse.
  [[nodiscard]] static Matrix query_rows(const Tensor& tensor, const Sequence& sequence,
                                         int64_t head) {
    return rows_in(tensor, sequence.batch, head, sequence.first_query, sequence.num_queries);
  }

  // The rows of k or v from `key` to the end of its page or sequence.
  [[nodiscard]] Matrix key_rows(const Tensor& tensor, const Sequence& sequence, int64_t key_head,
                                int64_t key) const {
    const int64_t left = sequence.num_keys - key;
    if (!paged) return rows_in(tensor, sequence.batch, key_head, sequence.first_key + key, left);
    const int64_t slot = key % tensor.shape[2];
    const int64_t page = index_at(paged->page_table, sequence.batch, key / tensor.shape[2]);
    return rows_in(tensor, page, key_head, slot, std::min(left, tensor.shape[2] - slot));
  }

 private:
  static Matrix rows_in(const Tensor& tensor, int64_t outer, int64_t head, int64_t first,
                        int64_t count) {
    const auto& strides = tensor.strides;
    const int64_t offset = outer * strides[0] + head * strides[1] + first * strides[2];
    return {tensor.as<std::byte>() + offset * size_of(tensor.dtype),
            tensor.dtype,
            count,
            tensor.shape[3],
            strides[2],
            strides[3]};
  }
};

}  // namespace onchip
