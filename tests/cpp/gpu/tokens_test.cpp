// The two ends of a decode step, against the reference.
#include "cuda/tokens/tokens.h"

#include "core/host_tokens.h"
#include "gpu/gpu_test.h"
#include "reference/decoding.h"
#include "support/twin.h"

namespace onchip::testing {
namespace {

using TokensTest = GpuTest;

// Contiguous int32 values, with one copy on the host and one on the GPU.
class Integers {
 public:
  Integers(std::vector<int32_t> values, const Shape& shape)
      : values_(std::move(values)), shape_(shape), gpu_(gpu_bytes(num_bytes())) {
    require(cudaMemcpy(gpu_.get(), values_.data(), num_bytes(), cudaMemcpyDefault));
  }
  explicit Integers(const std::vector<int32_t>& values) : Integers(values, {std::ssize(values)}) {}

  [[nodiscard]] Tensor on_host() { return host_tensor(values_.data(), DType::kInt32, shape_); }
  [[nodiscard]] Tensor on_gpu() const { return host_tensor(gpu_.get(), DType::kInt32, shape_); }
  [[nodiscard]] const std::vector<int32_t>& host_values() const { return values_; }

  [[nodiscard]] std::vector<int32_t> gpu_values() const {
    std::vector<int32_t> values(values_.size());
    require(cudaMemcpy(values.data(), gpu_.get(), num_bytes(), cudaMemcpyDefault));
    return values;
  }

 private:
  [[nodiscard]] int64_t num_bytes() const { return std::ssize(values_) * size_of(DType::kInt32); }

  std::vector<int32_t> values_;
  Shape shape_;
  std::shared_ptr<void> gpu_;
};

Placement any_placement(Dice& dice) {
  return dice.one_of<Placement>(
      {{}, {}, {}, {.padding = 8}, {.offset = 1}, {.step = 3}, {.transposed = true}});
}

template <class Change>
void change_values(Twin& twin, const Change& change) {
  const Matrix matrix = matrix_at(twin.on_host(), 0);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t col = 0; col < matrix.cols; ++col)
      matrix.store(row, col, change(matrix.load(row, col)));
  }
  twin.upload();
}

TEST_F(TokensTest, EmbedCopiesRowsAndGivesNanForUnknownIds) {
  Dice dice;
  for (int trial = 0; trial < 60; ++trial) {
    const DType dtype = dice.one_of(kFloatDTypes);
    const auto hidden = dice.one_of<int64_t>({1, 7, 64, 4104});
    Twin table(dtype, {9, hidden}, any_placement(dice));
    Twin out(dtype, {2, 4, hidden}, any_placement(dice));
    Integers tokens({8, kNoToken, 0, 9, INT32_MAX, 3, -2, INT32_MIN}, {2, 4});
    out.poison();
    require(cuda::embed({table.on_gpu(), tokens.on_gpu(), out.on_gpu()}, gpu_info()));

    const Tensor exact = out.exact();
    const Matrix rows = matrix_at(table.on_host(), 0);
    for (int i = 0; i < 8; ++i) {
      const int32_t token = tokens.host_values()[i];
      for (int64_t col = 0; token >= kNoToken && token < rows.rows && col < hidden; ++col)
        matrix_at(exact, i / 4).store(i % 4, col, token == kNoToken ? 0 : rows.load(token, col));
    }
    EXPECT_TRUE(out.matches_exact(0)) << "trial " << trial;
  }
}

TEST_F(TokensTest, TheHeadMatchesTheReferenceAtAnyMagnitude) {
  Dice dice;
  for (int trial = 0; trial < 200; ++trial) {
    const DType dtype = dice.one_of({DType::kFloat16, DType::kBFloat16});
    const auto batch = dice.one_of<int64_t>({1, 2, 5, 8, 9, 16, 17, 32, 35});
    const auto k = dice.one_of<int64_t>({1, 8, 100, 576, 2048, 4104, 40000});
    const auto n = std::min(dice.one_of<int64_t>({3, 16, 50, 2111}), 10'000'000 / (k * batch));
    Twin x(dtype, {batch, k}, any_placement(dice), 2);
    Twin w(dtype, {n, k}, any_placement(dice), 3);
    Twin norm(dice.one_of(kFloatDTypes), {k}, dice.one_of<Placement>({{}, {.step = 2}}), 4);
    Twin logits(DType::kFloat32, {batch, n}, any_placement(dice));
    const double scale =
        dtype == DType::kFloat16 ? dice.one_of({1.0, 1e4, 1e-5}) : dice.one_of({1.0, 1e30, 1e-30});
    change_values(x, [&](double value) { return scale * value; });

    HeadProblem gpu{x.on_gpu(), w.on_gpu(), norm.on_gpu(), dice.one_of({1e-90, 1e-5}),
                    logits.on_gpu()};
    HeadProblem host{x.on_host(), w.on_host(), norm.on_host(), gpu.norm_eps, logits.exact()};
    if (dice.below(4) == 0) gpu.norm = host.norm = std::nullopt;
    logits.poison();
    require(cuda::output_head(gpu, dice.one_of({gpu_info(), small_gpu()})));
    reference::output_head(host);
    EXPECT_TRUE(logits.matches_exact())
        << "trial " << trial << ": " << dtype << Shape{batch, n, k} << " times " << scale;
  }
}

TEST_F(TokensTest, TeamsOfEverySizeDrawTheReferencesTokens) {
  Dice dice;
  for (int trial = 0; trial < 200; ++trial) {
    const auto batch = dice.one_of<int64_t>({1, 3});
    const auto vocabulary = dice.one_of<int64_t>({1, 7, 300, 8200, 20001, 50257, 128256});
    Twin logits(dice.one_of(kFloatDTypes), {batch, vocabulary}, any_placement(dice), trial);
    const double shift = dice.one_of({0.0, -40.0});
    const double floor = dice.one_of({-9.0, -9.0, 1.0});
    const bool ties = dice.below(4) == 0;
    change_values(logits, [&](double value) {
      if (value < floor) return -HUGE_VAL;
      return shift + (ties ? std::round(value) : 3 * value);
    });
    const Sampling sampling{dice.one_of({0.0, 1e-300, 0.3, 0.7, 1.0, 1.0}),
                            dice.one_of<int64_t>({0, 0, 1, 50, 5000, INT64_MAX}),
                            dice.one_of({1.0, 1.0, 0.9, 0.5, 1e-9}), UINT64_MAX - trial};
    Integers counters({-5, trial, INT32_MAX}, {batch});
    for (const cuda::DeviceInfo& device : {gpu_info(), as_portable(gpu_info())}) {
      Integers tokens(std::vector<int32_t>(batch, -7));
      require(
          cuda::sample({logits.on_gpu(), counters.on_gpu(), tokens.on_gpu(), sampling}, device));
      reference::sample({logits.on_host(), counters.on_host(), tokens.on_host(), sampling});
      EXPECT_EQ(tokens.gpu_values(), tokens.host_values()) << "trial " << trial;
    }
  }
}

TEST_F(TokensTest, OneNanOrInfinityAnywhereGivesNoToken) {
  for (const double temperature : {0.0, 1.0}) {
    Twin logits(DType::kFloat32, {4, 70001});
    const Matrix rows = matrix_at(logits.on_host(), 0);
    rows.store(0, 0, NAN);
    rows.store(1, 70000, -NAN);
    rows.store(2, 40000, INFINITY);
    rows.store(3, 69999, 1e30);
    logits.upload();
    const Integers tokens({0, 0, 0, 0});
    require(cuda::sample({logits.on_gpu(), {}, tokens.on_gpu(), {temperature}}, gpu_info()));
    EXPECT_EQ(tokens.gpu_values(), (std::vector{kNoToken, kNoToken, kNoToken, 69999}));
  }
}

TEST_F(TokensTest, AdvanceFollowsTheHostsRule) {
  Dice dice;
  for (const bool stops : {false, true}) {
    std::vector<int32_t> chosen;
    std::vector<int32_t> counts;
    for (int i = 0; i < 300; ++i) {
      chosen.push_back(dice.one_of({kNoToken, 0, 4, 5, 6, INT32_MIN}));
      counts.push_back(dice.one_of({0, 1, 9, 10, -3, INT32_MAX}));
    }
    Integers tokens(chosen);
    Integers lengths(counts);
    Integers stop_tokens({9, 8, 7, 6, 4});
    AdvanceProblem gpu{tokens.on_gpu(), lengths.on_gpu(), stop_tokens.on_gpu(), 10};
    AdvanceProblem host{tokens.on_host(), lengths.on_host(), stop_tokens.on_host(), 10};
    if (!stops) gpu.stop_tokens = host.stop_tokens = std::nullopt;
    require(cuda::advance(gpu, gpu_info()));
    advance_on_host(host);
    EXPECT_EQ(tokens.gpu_values(), tokens.host_values());
    EXPECT_EQ(lengths.gpu_values(), lengths.host_values());
  }
}

}  // namespace
}  // namespace onchip::testing
