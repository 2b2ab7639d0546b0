// A kernel may read its weights early only if no write to them can be in flight.
#include "cuda/linear/linear.h"
#include "cuda/linear_portable/linear.h"
#include "cuda/ptx/control.cuh"
#include "cuda/runtime/launch.h"
#include "gpu/gpu_test.h"

namespace onchip::testing {
namespace {

struct LateCopy {
  const uint32_t* from;
  uint32_t* to;
  int64_t num_words;
};

// Lets the next kernel start, dawdles, and only then writes.
__global__ void copy_late(const LateCopy copy) {
  cuda::ptx::release_next_kernel();
  for (int i = 0; i < 20; ++i) __nanosleep(1'000'000);
  for (int64_t i = threadIdx.x; i < copy.num_words; i += blockDim.x) copy.to[i] = copy.from[i];
}

// For each kernel, by the number of tokens and whether it is the portable one.
class Settled : public GpuTest, public ::testing::WithParamInterface<std::tuple<int, bool>> {
 protected:
  static Status linear(const LinearProblem& problem) {
    if (std::get<bool>(GetParam()) || gpu_info().portable) {
      return cuda::portable_linear(problem, as_portable(gpu_info()));
    }
    return cuda::linear(problem, gpu_info());
  }

  // The error of a product with a weight whose buffer is overwritten by the kernel just before it.
  template <class AfterWrite>
  double error_after_write(AfterWrite after_write) {
    const int m = std::get<int>(GetParam());
    const WeightCase weight{512, 256};
    const PlainWeight fresh = random_weight(weight, 7);
    const HostMatrix x = random_matrix(DType::kFloat16, m, weight.k);
    const GpuWeight source(fresh);
    GpuWeight w(random_weight(weight));
    const GpuMatrix gpu_x(x);
    const GpuMatrix y({DType::kFloat16, m, weight.n});
    cudaStream_t stream = nullptr;
    require(cudaStreamCreate(&stream));
    const LinearProblem problem{gpu_x.view(), w.packed, {}, y.view(), {}, stream};
    require(linear(problem));  // loading a kernel would serialize the two

    const LateCopy copy{static_cast<const uint32_t*>(source.packed.data),
                        static_cast<uint32_t*>(w.packed.data), w.packed.num_bytes / 4};
    const auto* writer = reinterpret_cast<const void*>(&copy_late);
    require(cuda::lift_limits(writer, cuda::Carveout::kShared, gpu_info()));
    require(cuda::launch({.kernel = writer, .num_threads = 256, .stream = stream}, &copy));
    after_write(w.packed, stream);
    require(linear(problem));
    require(cudaStreamSynchronize(stream));
    require(cudaStreamDestroy(stream));
    return relative_error(y.download(), exact_linear(x, fresh));
  }
};

TEST_P(Settled, AnUnsettledWeightIsReadAfterTheWrite) {
  EXPECT_LE(error_after_write([](PackedWeight& w, Stream) { w.settled = false; }),
            tolerance(DType::kFloat16));
}

TEST_P(Settled, SettlingWaitsForTheWrite) {
  EXPECT_LE(error_after_write(
                [](PackedWeight& w, Stream stream) { require(ops::settle_weight(w, stream)); }),
            tolerance(DType::kFloat16));
}

// This is the trap itself, and proves that the two tests above can fail.
TEST_P(Settled, ASettledWeightIsReadEarly) {
  if (!gpu_info().can_overlap) GTEST_SKIP() << "kernels do not overlap on this GPU";
  EXPECT_GT(error_after_write([](PackedWeight&, Stream) {}), 0.5);
}

INSTANTIATE_TEST_SUITE_P(, Settled,
                         ::testing::Combine(::testing::Values(4, 300), ::testing::Bool()));

}  // namespace
}  // namespace onchip::testing
