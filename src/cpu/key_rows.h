// A chunk of one sequence's keys or values, wherever their pages lie.
#pragma once

#include <array>

#include "core/attention.h"
#include "cpu/float_rows.h"

namespace onchip::cpu {

// One key head of one sequence.
struct KeyHead {
  Sequence sequence;
  int64_t index = 0;
};

class KeyRows {
 public:
  using Addresses = std::array<const std::byte*, kChunkKeys + kKeysAtOnce>;

  KeyRows(const AttendProblem& problem, const Tensor& tokens)
      : p_(problem),
        tokens_(tokens),
        padded_dim_(round_up(tokens.shape[3], kMaxLanes)),
        in_place_(tokens.strides[3] == 1 && padded_dim_ == tokens.shape[3]) {}

  // Valid until the next call, as is a list.
  [[nodiscard]] Matrix matrix(const KeyHead& head, KeyRange keys) {
    const Matrix first = p_.key_rows(tokens_, head.sequence, head.index, keys.begin);
    if (first.rows >= keys.size()) return Window{0, 0, keys.size(), first.cols}.of(first);
    return copy(head, keys).matrix(keys.size(), first.cols);
  }

  // Kernels fetch `upcoming` while they read it.
  RowList list(const KeyHead& head, KeyRange keys, const Addresses& upcoming) {
    if (in_place_) {
      locate(head, keys, addresses_);
    } else {
      const FloatRows& copies = copy(head, keys);
      for (int64_t i = 0; i < keys.size() + kKeysAtOnce; ++i) {
        addresses_[i] =
            reinterpret_cast<const std::byte*>(copies[std::min(i, keys.size() - 1)].data());
      }
    }
    return {addresses_.data(), upcoming.data(), in_place_ ? tokens_.dtype : DType::kFloat32,
            keys.size(), padded_dim_};
  }

  // The last address is repeated, as a list needs it.
  void locate(const KeyHead& head, KeyRange keys, Addresses& addresses) const {
    if (keys.size() <= 0) return;
    for_each_piece(head, keys, [&](const Matrix& piece, int64_t first) {
      for (int64_t i = 0; i < piece.rows; ++i) addresses[first + i] = piece.address(i, 0);
    });
    std::fill_n(addresses.begin() + keys.size(), kKeysAtOnce, addresses[keys.size() - 1]);
  }

 private:
  template <class Visit>
  void for_each_piece(const KeyHead& head, KeyRange keys, Visit visit) const {
    for (int64_t key = keys.begin; key < keys.end;) {
      Matrix piece = p_.key_rows(tokens_, head.sequence, head.index, key);
      piece.rows = std::min(piece.rows, keys.end - key);
      visit(piece, key - keys.begin);
      key += piece.rows;
    }
  }

  // Most calls need no copy, and a buffer this large costs a system call.
  const FloatRows& copy(const KeyHead& head, KeyRange keys) {
    if (!copies_) copies_.emplace(kChunkKeys, padded_dim_);
    for_each_piece(head, keys,
                   [&](const Matrix& piece, int64_t first) { copies_->load_padded(piece, first); });
    return *copies_;
  }

  const AttendProblem& p_;
  const Tensor& tokens_;
  int64_t padded_dim_;
  bool in_place_;
  std::optional<FloatRows> copies_;
  Addresses addresses_{};
};

}  // namespace onchip::cpu
