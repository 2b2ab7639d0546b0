// A kernel may rely on what it reads early only if no write to it can be in flight.
#include "cuda/attention/attention.h"
#include "cuda/attention/task.h"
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

void launch_late(const LateCopy& copy, cudaStream_t stream) {
  const auto* writer = reinterpret_cast<const void*>(&copy_late);
  require(cuda::lift_limits(writer, cuda::Carveout::kShared, gpu_info()));
  require(cuda::launch({.kernel = writer, .num_threads = 256, .stream = stream}, &copy));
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

    launch_late({static_cast<const uint32_t*>(source.packed.data),
                 static_cast<uint32_t*>(w.packed.data), w.packed.num_bytes / 4},
                stream);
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

using LateWrite = GpuTest;

// Decoding guesses its work from the lengths and pages that it finds early.
TEST_F(LateWrite, ToAnyInputOfAttentionIsSeen) {
  constexpr DType kType = DType::kFloat16;
  constexpr int64_t kPages = 32;
  cudaStream_t stream = nullptr;
  require(cudaStreamCreate(&stream));
  for (const auto& [batch, queries] : {std::pair{3, 1}, {3, 8}, {40, 1}}) {
    HostMatrix table{DType::kInt32, batch, kPages};
    HostMatrix lengths{DType::kInt32, batch, 1};
    for (int64_t i = 0; i < batch * kPages; ++i) {
      reinterpret_cast<int32_t*>(table.bytes.data())[i] = static_cast<int32_t>(i * 7 % kPages);
      reinterpret_cast<int32_t*>(lengths.bytes.data())[i / kPages] =
          static_cast<int32_t>(i * 5 % 512);
    }
    const HostMatrix inputs[] = {random_matrix(kType, 4 * batch * queries, 64),
                                 random_matrix(kType, 16 * kPages, 64), table, lengths};
    const GpuMatrix used[] = {GpuMatrix(inputs[0]), GpuMatrix(inputs[1]), GpuMatrix(table),
                              GpuMatrix(lengths)};
    const GpuMatrix out(inputs[0]);
    const auto shaped = [](const GpuMatrix& matrix, const Shape& shape) {
      return host_tensor(matrix.view().data, matrix.view().dtype, shape);
    };
    AttendProblem problem;
    problem.q = shaped(used[0], {batch, 4, queries, 64});
    problem.k = problem.v = shaped(used[1], {kPages, 1, 16, 64});
    problem.paged = {shaped(used[2], {batch, kPages}), shaped(used[3], {batch})};
    problem.out = shaped(out, problem.q.shape);
    problem.stream = stream;
    for (const auto& plan : cuda::decode_candidates(cuda::shape_of(problem), gpu_info())) {
      if (plan.cluster_size > 2 || plan.num_blocks > gpu_info().num_sms) continue;
      const auto scratch = gpu_bytes(plan.scratch_bytes());
      problem.scratch.data = scratch.get();
      require(cuda::launch_plan(problem, plan, gpu_info()));
      const HostMatrix expected = out.download();
      for (int late = 0; late < std::ssize(used); ++late) {
        const GpuMatrix source(inputs[late]);
        const auto num_words = std::ssize(inputs[late].bytes) / 4;
        // Only the end, so that most blocks guess right.
        auto* words = static_cast<uint32_t*>(used[late].view().data);
        const std::vector<uint32_t> stale(num_words - num_words * 9 / 10, 13);
        require(cudaMemcpy(words + num_words * 9 / 10, stale.data(), 4 * stale.size(),
                           cudaMemcpyDefault));
        out.poison();
        launch_late({static_cast<const uint32_t*>(source.view().data), words, num_words}, stream);
        require(cuda::launch_plan(problem, plan, gpu_info()));
        EXPECT_TRUE(out.download().bytes == expected.bytes)
            << "input " << late << ", " << plan.num_blocks << " blocks, batch " << batch;
      }
    }
  }
  require(cudaStreamDestroy(stream));
}

}  // namespace
}  // namespace onchip::testing
