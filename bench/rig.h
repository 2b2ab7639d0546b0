// Times chosen plans in a CUDA graph, on weights that rotate through far more memory than L2 holds.
#pragma once

#include <algorithm>
#include <span>

#include "cuda/linear/linear.h"
#include "graph_timer.h"

namespace onchip::bench {

class Layer {
 public:
  Layer(const testing::WeightCase& weight, int64_t m, DType dtype = DType::kFloat16)
      : first_(testing::random_weight(weight)),
        stride_(round_up(first_.packed.num_bytes, 256)),
        num_copies_(std::clamp<int64_t>(kPoolBytes / stride_, 2, kMaxCopies)),
        pool_(testing::gpu_bytes(num_copies_ * stride_)),
        x_(testing::random_matrix(dtype, m, weight.k)),
        y_({dtype, m, weight.n}) {
    for (int64_t copy = 0; copy < num_copies_; ++copy) {
      PackedWeight target = weight_at(copy);
      require(ops::copy_weight(first_.packed, target, nullptr));
    }
    require(cudaDeviceSynchronize());
  }

  [[nodiscard]] int64_t num_bytes() const { return stride_; }

  [[nodiscard]] cuda::LinearShape shape() const {
    return cuda::shape_of({x_.view(), first_.packed, {}, y_.view(), {}, nullptr});
  }

  void launch(const cuda::LinearPlan& plan, int64_t round, cudaStream_t stream) const {
    const PackedWeight w = weight_at(round % num_copies_);
    require(
        cuda::launch_linear({x_.view(), w, {}, y_.view(), {}, stream}, plan, testing::gpu_info()));
  }

 private:
  static constexpr int64_t kPoolBytes = 1'300'000'000;
  static constexpr int64_t kMaxCopies = 128;

  [[nodiscard]] PackedWeight weight_at(int64_t copy) const {
    PackedWeight w = first_.packed;
    w.data = static_cast<std::byte*>(pool_.get()) + copy * stride_;
    return w;
  }

  testing::GpuWeight first_;
  int64_t stride_;
  int64_t num_copies_;
  std::shared_ptr<void> pool_;
  testing::GpuMatrix x_;
  testing::GpuMatrix y_;
};

struct Call {
  const Layer* layer;
  cuda::LinearPlan plan;
};

// Microseconds for one pass over `calls`.
inline double time_us(std::span<const Call> calls, int64_t graph_bytes = 600'000'000) {
  int64_t pass_bytes = 0;
  for (const Call& call : calls) pass_bytes += call.layer->num_bytes();
  const int64_t num_rounds = std::clamp<int64_t>(graph_bytes / pass_bytes, 8, 128);
  return time_us(num_rounds, [&](int64_t round, cudaStream_t stream) {
    for (const Call& call : calls) call.layer->launch(call.plan, round, stream);
  });
}

}  // namespace onchip::bench
