// The fusions of `paged_attention`: one pass over the new tokens, which are few beside the cache.
#pragma once

#include "cpu/attention.h"
#include "cpu/rms_norm.h"

namespace onchip::cpu {

// One thread's buffers.
class TokenPreparer {
 public:
  TokenPreparer(const AttendProblem& problem, const Tensor& new_q)
      : p_(problem),
        f_(problem.fusions),
        new_q_(new_q),
        q_norm_(row_of(f_.q_norm), f_.norm_eps),
        k_norm_(row_of(f_.k_norm), f_.norm_eps),
        head_(1, std::max(problem.q.shape[3], problem.v.shape[3])),
        cos_(f_.inv_freq ? f_.inv_freq->shape[0] : 0),
        sin_(cos_.size()) {}

  void prepare(const Sequence& sequence, int64_t query) {
    const int64_t position = sequence.position_of(query);
    const auto token_of = [&](const Tensor& tensor, int64_t head) {
      return Window{query, 0, 1, tensor.shape[3]}.of(
          AttendProblem::query_rows(tensor, sequence, head));
    };
    const auto slot_of = [&](const Tensor& pages, int64_t head) {
      return Window{0, 0, 1, pages.shape[3]}.of(p_.key_rows(pages, sequence, head, position));
    };
    turn_to(position);
    for (int64_t head = 0; head < p_.q.shape[1]; ++head)
      move(token_of(p_.q, head), &q_norm_, token_of(new_q_, head));
    for (int64_t head = 0; f_.k && position >= 0 && head < p_.k.shape[1]; ++head) {
      move(token_of(*f_.k, head), &k_norm_, slot_of(p_.k, head));
      move(token_of(*f_.v, head), nullptr, slot_of(p_.v, head));
    }
  }

 private:
  // An angle in fp32 would be off by 0.004 at position 100,000.
  void turn_to(int64_t position) {
    for (int64_t i = 0; i < std::ssize(cos_); ++i) {
      const double angle = static_cast<double>(position) * row_of(*f_.inv_freq).load(0, i);
      cos_[i] = static_cast<float>(f_.rope_factor * std::cos(angle));
      sin_[i] = static_cast<float>(f_.rope_factor * std::sin(angle));
    }
  }

  // A value has no `norm`, and is not rotated.
  void move(const Matrix& from, const RmsNorm* norm, const Matrix& to) const {
    kernels_.load_rows(from, head_.from(0));
    if (norm != nullptr) {
      float* low = head_[0].data();
      float* high = low + cos_.size();
      norm->apply(low);
      for (size_t i = 0; i < cos_.size(); ++i) {
        const float a = low[i];
        low[i] = a * cos_[i] - high[i] * sin_[i];
        high[i] = high[i] * cos_[i] + a * sin_[i];
      }
    }
    kernels_.store_rows(head_.from(0), nullptr, to, false);
  }

  const Kernels& kernels_ = *kernels();
  const AttendProblem& p_;
  const AttendFusions& f_;
  const Tensor& new_q_;
  RmsNorm q_norm_;
  RmsNorm k_norm_;
  FloatRows head_;
  std::vector<float> cos_;
  std::vector<float> sin_;
};

inline void fused_attention(const AttendProblem& problem) {
  const Shape& shape = problem.q.shape;
  const FloatRows memory(1, shape[0] * shape[1] * shape[2] * shape[3]);
  AttendProblem plain = problem;
  plain.q = host_tensor(memory[0].data(), problem.q.dtype, shape);
  parallel_for(shape[0] * shape[2], 2 * shape[1] * shape[3], [&](int64_t begin, int64_t end) {
    TokenPreparer preparer(problem, plain.q);
    for (int64_t i = begin; i < end; ++i)
      preparer.prepare(problem.sequence(i / shape[2]), i % shape[2]);
  });
  attention(plain);
}

}  // namespace onchip::cpu
