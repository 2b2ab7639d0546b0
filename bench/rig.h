// Times chosen plans in a CUDA graph, on weights that rotate through far more memory than L2 holds.
#pragma once

#include <algorithm>

#include "cuda/gemm/gemm.h"
#include "cuda/linear/linear.h"
#include "cuda/linear_portable/linear.h"
#include "graph_timer.h"

namespace onchip::bench {

class Layer {
 public:
  Layer(const testing::WeightCase& weight, int64_t most_tokens)
      : first_(testing::random_weight(weight)),
        stride_(round_up(first_.packed.num_bytes, 256)),
        num_copies_(std::clamp<int64_t>(kPoolBytes / stride_, 2, kMaxCopies)),
        pool_(testing::gpu_bytes(num_copies_ * stride_)),
        x_(testing::gpu_bytes(2 * round_up(most_tokens, kRandomTokens) * weight.k)),
        y_(testing::gpu_bytes(2 * most_tokens * weight.n)),
        scratch_(testing::gpu_bytes(
            most_tokens * cuda::layout_of(first_.packed.spec, first_.packed.packing).num_units *
            cuda::kUnitRowBytes)) {
    for (int64_t copy = 0; copy < num_copies_; ++copy) {
      PackedWeight target = weight_at(copy);
      require(ops::copy_weight(first_.packed, target, nullptr));
    }
    const testing::GpuMatrix values(testing::random_matrix(kType, kRandomTokens, weight.k));
    for (int64_t token = 0; token < most_tokens; token += kRandomTokens) {
      require(cudaMemcpy(matrix(x_, most_tokens, weight.k).address(token, 0), values.view().data,
                         2 * kRandomTokens * weight.k, cudaMemcpyDefault));
    }
    require(cudaDeviceSynchronize());
  }

  [[nodiscard]] cuda::LinearShape shape(int64_t m) const {
    return cuda::shape_of(problem(m, first_.packed, nullptr));
  }

  // Many tokens are bound by the tensor cores, and need fewer rounds.
  template <class Plan>
  [[nodiscard]] double time_us(int64_t m, const Plan& plan) const {
    const int64_t graph_bytes = 600'000'000 / ceil_div(m, cuda::kMaxBlockTokens);
    const int64_t num_rounds = std::clamp<int64_t>(graph_bytes / stride_, m > 512 ? 2 : 8, 128);
    return bench::time_us(num_rounds, [&](int64_t round, cudaStream_t stream) {
      const PackedWeight w = weight_at(round % num_copies_);
      require(cuda::launch_plan(problem(m, w, stream), plan, testing::gpu_info()));
    });
  }

 private:
  static constexpr DType kType = DType::kFloat16;
  static constexpr int64_t kPoolBytes = 1'300'000'000;
  static constexpr int64_t kMaxCopies = 128;
  static constexpr int64_t kRandomTokens = 64;  // the rest repeat them

  static Matrix matrix(const std::shared_ptr<void>& memory, int64_t rows, int64_t cols) {
    return {memory.get(), kType, rows, cols, cols, 1};
  }

  [[nodiscard]] LinearProblem problem(int64_t m, const PackedWeight& w, Stream stream) const {
    return {matrix(x_, m, w.spec.k),       w,     {}, matrix(y_, m, w.spec.n),
            {.scratch = {scratch_.get()}}, stream};
  }

  [[nodiscard]] PackedWeight weight_at(int64_t copy) const {
    PackedWeight w = first_.packed;
    w.data = static_cast<std::byte*>(pool_.get()) + copy * stride_;
    return w;
  }

  testing::GpuWeight first_;
  int64_t stride_;
  int64_t num_copies_;
  std::shared_ptr<void> pool_;
  std::shared_ptr<void> x_;
  std::shared_ptr<void> y_;
  std::shared_ptr<void> scratch_;
};

}  // namespace onchip::bench
