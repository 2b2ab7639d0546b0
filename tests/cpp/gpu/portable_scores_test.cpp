// The softmax, probabilities and key scores that need neither clusters nor wgmma.
#include <cstring>

#include "gpu/probs_check.h"
#include "gpu/softmax_check.h"

namespace onchip::testing {
namespace {

using cuda::Pass;
using PortableSoftmax = GpuTest;
using PortableProbs = GpuTest;

// Racecheck can afford only the kinds that differ in their kernel, threads or launches.
template <bool kFine>
struct PortablePlans {
  static cuda::PortableProbsShape shape_of(const AttentionProblem& problem) {
    return cuda::portable_shape_of(problem);
  }

  static auto kind_of(const cuda::PortableProbsPlan& plan, const AttentionProblem& problem) {
    const std::tuple details(problem.q.dtype, problem.options.causal, plan.num_stages);
    return std::tuple(plan.pass, plan.kernel.general, plan.kernel.warp_tiles, plan.num_warps(),
                      plan.relays() ? 1 + plan.schedule.num_ranks / cuda::kMaxRelayRanks : 0,
                      kFine ? details : decltype(details){});
  }
};

TEST_F(PortableSoftmax, EveryKindOfPlanMatchesTheReference) {
  cuda::DeviceInfo device = small_gpu();
  device.num_sms = 8;  // more than the wide shapes have rows, so that those are sliced
  expect_softmax_plans_match(as_portable(device));
}

TEST_F(PortableSoftmax, WideRowsHaveTheSameBitsInPlace) {
  constexpr int64_t kCols = 70001;
  const cuda::DeviceInfo device = as_portable(gpu_info());
  const auto bytes_of = [](const Tensor& tensor) {
    std::vector<std::byte> bytes(2 * kCols * size_of(tensor.dtype));
    require(cudaMemcpy(bytes.data(), tensor.data, bytes.size(), cudaMemcpyDefault));
    return bytes;
  };
  for (const DType dtype : kFloatDTypes) {
    for (const Causal causal : {Causal::kNone, Causal::kBottomRight}) {
      Twin x(dtype, {2, kCols});
      Twin y(dtype, {2, kCols});
      const ScoreOptions options{.causal = causal};
      reference::softmax({x.on_host(), {}, y.exact(), options});
      const auto expect_same_bits = [&](const auto& run) {
        const Twin both(dtype, {2, kCols});
        y.poison();
        run({x.on_gpu(), {}, y.on_gpu(), options});
        run({both.on_gpu(), {}, both.on_gpu(), options});
        EXPECT_TRUE(y.matches_exact());
        EXPECT_TRUE(bytes_of(both.on_gpu()) == bytes_of(y.on_gpu())) << dtype;
      };
      expect_same_bits([&](const SoftmaxProblem& p) { require(cuda::softmax(p, device)); });
      const cuda::SoftmaxShape shape = cuda::shape_of({x.on_gpu(), {}, y.on_gpu(), options});
      for (const cuda::SoftmaxPlan& plan : cuda::candidate_plans(shape, device)) {
        SCOPED_TRACE(std::to_string(plan.num_slices) + " slices");
        expect_same_bits(
            [&](const SoftmaxProblem& p) { require(cuda::launch_plan(p, plan, device)); });
      }
    }
  }
}

TEST_F(PortableProbs, EveryKindOfPlanMatchesTheReference) {
  expect_plans_match<PortablePlans<false>>({Reduce::kNone}, {Pass::kProbs}, kSomeLengths, 40);
}

TEST_F(PortableProbs, EveryKindOfFoldMatchesTheReference) {
  expect_plans_match<PortablePlans<false>>({Reduce::kSum, Reduce::kMax},
                                           {Pass::kStats, Pass::kFold}, kSomeLengths, 40);
}

TEST_F(PortableProbs, FinerKindsMatchTheReferenceOnTheWholeDevice) {
  expect_plans_match<PortablePlans<true>>({Reduce::kNone}, {Pass::kProbs});
  expect_plans_match<PortablePlans<true>>({Reduce::kSum, Reduce::kMax},
                                          {Pass::kStats, Pass::kFold});
}

// With 1920 keys, the stats of 15 ranks fill a row of one tile, or for 31 queries a head's result.
TEST_F(PortableProbs, ProbabilitiesRelayThroughAFullTile) {
  expect_plans_match<PortablePlans<false>>({Reduce::kNone}, {Pass::kProbs}, {{1, 31}, {1920, 1923}},
                                           8);
}

TEST_F(PortableProbs, KeyScoresRelayThroughAFullResult) {
  expect_plans_match<PortablePlans<false>>({Reduce::kSum}, {Pass::kStats}, {{31, 32}, {1920, 1924}},
                                           8);
}

TEST_F(PortableProbs, NanInHiddenKeysAndPastTheLastIsIgnored) {
  for (const Reduce reduce : {Reduce::kNone, Reduce::kMax}) {
    Twin q(DType::kFloat16, {1, 1, 150, 24}, {.padding = 8}, 2);
    Twin k(DType::kFloat16, {1, 1, 300, 24}, {}, 3);
    Twin out(reduce == Reduce::kNone ? DType::kFloat16 : DType::kFloat32,
             {1, 1, reduce == Reduce::kNone ? 150 : 1, 200});
    const std::shared_ptr<void> scratch = gpu_bytes(cuda::key_scores_scratch_bytes(150));
    AttentionProblem problem{q.on_host(), k.on_host(), {},
                             out.exact(), reduce,      {.scale = 0.2, .causal = Causal::kTopLeft}};
    problem.k.shape = {1, 1, 200, 24};
    reference::attention_probs(problem);
    problem.q.data = q.on_gpu().data;
    problem.k.data = k.on_gpu().data;
    problem.out = out.on_gpu();
    problem.scratch = scratch.get();
    require(cudaMemset(problem.k.as<uint16_t>() + 3600, 0xff, 7200));  // from key 150 on
    require(cuda::attention_probs(problem, as_portable(gpu_info())));
    EXPECT_TRUE(out.matches_exact());
  }
}

TEST_F(PortableProbs, NoQueriesGiveKeyScoresOfZero) {
  Twin k(DType::kFloat16, {1, 2, 200, 8});
  Twin out(DType::kFloat32, {1, 2, 1, 200});
  const Tensor q = host_tensor(nullptr, DType::kFloat16, {1, 2, 0, 8});
  reference::attention_probs({q, k.on_host(), {}, out.exact(), Reduce::kSum, {}});
  require(cuda::attention_probs({q, k.on_gpu(), {}, out.on_gpu(), Reduce::kSum, {}},
                                as_portable(gpu_info())));
  EXPECT_TRUE(out.matches_exact());
}

// The second batch entry of q, k and the result lies 2^32 elements after the first.
TEST_F(PortableProbs, OffsetsPass32BitsOnTheWholeDevice) {
  constexpr int64_t kFar = int64_t{1} << 32;
  constexpr int64_t kSize = int64_t{256} * 256;
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  require(cudaMemGetInfo(&free_bytes, &total_bytes));
  if (free_bytes < 3 * kFar) GTEST_SKIP() << "this needs 12 GiB of free GPU memory";
  const std::shared_ptr<void> memory = gpu_bytes(2 * (kFar + 3 * kSize));
  const auto spread = [&](Tensor tensor, int slot) {
    tensor.data = static_cast<uint16_t*>(memory.get()) + slot * kSize;
    tensor.strides[0] = kFar;
    return tensor;
  };
  const auto copy = [](const Tensor& to, const Tensor& from) {
    for (const int entry : {0, 1}) {
      require(cudaMemcpy(to.as<uint16_t>() + entry * to.strides[0],
                         from.as<uint16_t>() + entry * from.strides[0], 2 * kSize,
                         cudaMemcpyDefault));
    }
  };
  Twin q(DType::kFloat16, {2, 1, 256, 256}, {}, 2);
  Twin k(DType::kFloat16, {2, 1, 256, 256}, {}, 3);
  Twin out(DType::kFloat16, {2, 1, 256, 256});
  reference::attention_probs(
      {q.on_host(), k.on_host(), {}, out.exact(), Reduce::kNone, {.scale = 0.1}});
  const AttentionProblem problem{spread(q.on_gpu(), 0),   spread(k.on_gpu(), 1), {},
                                 spread(out.on_gpu(), 2), Reduce::kNone,         {.scale = 0.1}};
  copy(problem.q, q.on_gpu());
  copy(problem.k, k.on_gpu());
  require(cuda::attention_probs(problem, as_portable(gpu_info())));
  copy(out.on_gpu(), problem.out);
  EXPECT_TRUE(out.matches_exact());
}

// Every score is about -75000, far below any finite stand-in for an empty maximum.
TEST_F(PortableProbs, VeryLowScoresGiveUniformRows) {
  Twin q(DType::kFloat16, {1, 1, 130, 8});
  Twin k(DType::kFloat16, {1, 1, 256, 8});
  Twin out(DType::kFloat16, {1, 1, 130, 256});
  for (const auto& [twin, byte] : {std::pair(&q, 0x54), std::pair(&k, 0xd8)}) {
    const size_t num_bytes = 2 * twin->on_gpu().strides[0];
    std::memset(twin->on_host().data, byte, num_bytes);
    require(cudaMemset(twin->on_gpu().data, byte, num_bytes));
  }
  reference::attention_probs({q.on_host(), k.on_host(), {}, out.exact(), Reduce::kNone, {}});
  const AttentionProblem problem{q.on_gpu(), k.on_gpu(), {}, out.on_gpu(), Reduce::kNone, {}};
  for (const auto& plan : cuda::candidate_plans(cuda::portable_shape_of(problem), gpu_info())) {
    if (plan.num_stages > 2) continue;
    out.poison();
    require(cuda::launch_plan(problem, plan, gpu_info()));
    EXPECT_TRUE(out.matches_exact())
        << plan.kernel.warp_tiles << " tiles, " << plan.schedule.num_ranks << " ranks";
  }
}

TEST_F(PortableProbs, MoreThan65535HeadsRunOnTheWholeDevice) {
  constexpr int64_t kHeads = 65540;
  Twin q(DType::kBFloat16, {1, kHeads, 2, 8}, {}, 2);
  Twin k(DType::kBFloat16, {1, kHeads / 2, 3, 8}, {}, 3);
  const std::shared_ptr<void> scratch = gpu_bytes(cuda::key_scores_scratch_bytes(2 * kHeads));
  for (const Reduce reduce : {Reduce::kNone, Reduce::kSum}) {
    Twin out(reduce == Reduce::kNone ? DType::kBFloat16 : DType::kFloat32,
             {1, kHeads, reduce == Reduce::kNone ? 2 : 1, 3});
    reference::attention_probs({q.on_host(), k.on_host(), {}, out.exact(), reduce, {}});
    require(cuda::attention_probs(
        {q.on_gpu(), k.on_gpu(), {}, out.on_gpu(), reduce, {}, nullptr, scratch.get()},
        as_portable(gpu_info())));
    EXPECT_TRUE(out.matches_exact());
  }
}

}  // namespace
}  // namespace onchip::testing
