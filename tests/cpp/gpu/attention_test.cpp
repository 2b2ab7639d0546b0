// Every kernel and kind of plan for whole attention, on seeded problems.
#include "cuda/attention/attention.h"

#include <map>
#include <numeric>

#include "cuda/attention/task.h"
#include "gpu/gpu_test.h"
#include "reference/decoding.h"
#include "support/twin.h"

namespace onchip::testing {
namespace {

using cuda::Sequences;
using Attention = GpuTest;

class Indices {
 public:
  Indices(std::vector<int32_t> values, const Shape& shape)
      : values_(std::move(values)), shape_(shape), memory_(gpu_bytes(4 * std::ssize(values_))) {
    require(cudaMemcpy(memory_.get(), values_.data(), 4 * values_.size(), cudaMemcpyDefault));
  }

  [[nodiscard]] Tensor on_host() { return host_tensor(values_.data(), DType::kInt32, shape_); }
  [[nodiscard]] Tensor on_gpu() const { return host_tensor(memory_.get(), DType::kInt32, shape_); }

 private:
  std::vector<int32_t> values_;
  Shape shape_;
  std::shared_ptr<void> memory_;
};

// Some of the fusions, for q of this shape.
class RandomFusions {
 public:
  RandomFusions(Dice& dice, DType dtype, const Shape& q, const Shape& v) {
    const auto placement = [&] { return dice.one_of<Placement>({{}, {.offset = 1}, {.step = 2}}); };
    const auto norm = [&](uint32_t seed) {
      return Twin(dice.one_of({dtype, DType::kFloat32}), {q[3]}, placement(), seed);
    };
    if (dice.below(5) > 0) {
      k_.emplace(dtype, Shape{q[0], v[1], q[2], q[3]}, placement(), 11);
      v_.emplace(dtype, Shape{q[0], v[1], q[2], v[3]}, placement(), 12);
      if (dice.below(2) == 0) k_norm_ = norm(13);
    }
    if (dice.below(2) == 0) q_norm_ = norm(14);
    if (!k_ || dice.below(5) > 0)
      inv_freq_.emplace(DType::kFloat32, Shape{dice.one_of({q[3] / 2, q[3] / 4 + 1})}, placement(),
                        15);
  }

  template <class View>
  AttendFusions seen_by(View view) {
    const auto optional = [&](std::optional<Twin>& twin) {
      return twin ? std::optional(view(*twin)) : std::nullopt;
    };
    return {optional(k_),        optional(v_), optional(q_norm_), optional(k_norm_), 0.1,
            optional(inv_freq_), 1.1};
  }

 private:
  std::optional<Twin> k_;
  std::optional<Twin> v_;
  std::optional<Twin> q_norm_;
  std::optional<Twin> k_norm_;
  std::optional<Twin> inv_freq_;
};

class RandomProblem {
 public:
  RandomProblem(Dice& dice, Sequences sequences, bool fused)
      : dice_(dice), sequences_(sequences), fused_(fused) {
    options_.scale = dice.one_of({1.0, 1.0, 1.0, 1.0, 30.0, 300.0, -1.0}) / std::sqrt(key_dim_);
    options_.softcap = dice.below(10) == 0 ? 2.0 : 0.0;
    options_.causal = static_cast<Causal>(dice.below(3));
    if (options_.causal != Causal::kNone) options_.window = dice.one_of({0, 0, 30, 200});
    if (sequences == Sequences::kPaged) add_pages();
    if (sequences == Sequences::kPacked) add_offsets();
    if (sequences != Sequences::kPacked) mask_ = dice.mask({batch_, heads_, queries_, keys_});
    if (fused) {
      add_fusions();
    } else if (dice.below(3) == 0) {
      poison_a_value();
    }

    AttendProblem exact = problem([](auto& twin) { return twin.on_host(); });
    exact.out = out_.exact();
    exact.lse = lse_.exact();
    if (fused) lse_slack_ = std::max(10.0, 2 * cost_of_ties(exact) / tolerance(DType::kFloat32));
    reference::fused_attention(exact);
  }

  [[nodiscard]] AttendProblem on_gpu() {
    return problem([](auto& twin) { return twin.on_gpu(); });
  }

  void expect_match(const cuda::AttentionPlan& plan) {
    AttendProblem call = on_gpu();
    const auto* decode = std::get_if<cuda::DecodePlan>(&plan);
    const auto scratch = gpu_bytes(decode == nullptr ? 0 : decode->scratch_bytes());
    call.scratch.data = scratch.get();
    out_.poison();
    lse_.poison();
    for (const Twin& cache : old_cache_) cache.upload();
    require(cuda::launch_plan(call, plan, gpu_info()));
    EXPECT_TRUE(out_.matches_exact(2)) << call.q.shape << ' ' << call.v.shape;
    EXPECT_TRUE(lse_.matches_exact(lse_slack_)) << "in the LSE";
    EXPECT_TRUE(!fused_ || (k_.copies_agree() && v_.copies_agree()));
  }

 private:
  template <class View>
  AttendProblem problem(View view) {
    AttendProblem call{view(q_), view(k_), view(v_), {}, view(out_), view(lse_), {}, {}, options_};
    if (mask_) call.mask = view(*mask_);
    if (sequences_ == Sequences::kPaged) call.paged = {view(indices_[0]), view(indices_[1])};
    if (sequences_ == Sequences::kPacked) call.packed = {view(indices_[0]), view(indices_[1])};
    if (fusions_) call.fusions = fusions_->seen_by(view);
    return call;
  }

  // An element of a rotated head that lies near a tie may round the other way in fp32. This is
  // how far the reference's own LSE moves when the heads are scaled by a few such errors.
  static double cost_of_ties(const AttendProblem& exact) {
    const auto lse_with = [&](double nudge) {
      AttendProblem nudged = exact;
      nudged.fusions.rope_factor *= 1 + nudge;
      nudged.fusions.norm_eps -= nudge;
      reference::fused_attention(nudged);
      const int64_t rows = exact.q.shape[2];
      HostMatrix lse{DType::kFloat64, num_matrices(*exact.lse), rows};
      for (int64_t i = 0; i < lse.rows * rows; ++i) {
        const double value = matrix_at(*exact.lse, i / rows).load(i % rows, 0);
        lse.view().store(i / rows, i % rows, std::isfinite(value) ? value : 0);
      }
      return lse;
    };
    const HostMatrix plain = lse_with(0);
    return relative_error(lse_with(2e-6), plain) + relative_error(lse_with(-2e-6), plain);
  }

  void add_pages() {
    std::vector<int32_t> table(pages_);
    std::iota(table.begin(), table.end(), 0);
    dice_.shuffle(table);
    std::vector<int32_t> lengths(batch_);
    for (int32_t& length : lengths)
      length = static_cast<int32_t>(dice_.one_of({keys_, dice_.below(keys_), dice_.below(2)}));
    indices_.emplace_back(table, Shape{batch_, pages_ / batch_});
    indices_.emplace_back(lengths, Shape{batch_});
  }

  void add_offsets() {
    const int64_t count = dice_.one_of({1, 2, 3, 9});
    for (const int64_t total : {queries_, keys_}) {
      std::vector<int32_t> offsets(count);
      for (int64_t i = 1; i < count; ++i) offsets[i] = static_cast<int32_t>(dice_.below(total + 1));
      std::ranges::sort(offsets);
      indices_.emplace_back(offsets, Shape{count});
    }
  }

  void add_fusions() {
    fusions_.emplace(dice_, dtype_, q_.on_host().shape, v_.on_host().shape);
    options_.scale = 1 / std::sqrt(key_dim_);
    if (options_.causal == Causal::kTopLeft) options_.causal = Causal::kBottomRight;
    old_cache_ = {k_, v_};
  }

  // It must reach the rows that see it, and no others.
  void poison_a_value() {
    matrix_at(v_.on_host(), 0).store(dice_.below(slots_), 0, NAN);
    v_.upload();
  }

  Dice& dice_;
  Sequences sequences_;
  bool fused_;
  DType dtype_ = dice_.one_of({DType::kFloat16, DType::kBFloat16});
  int64_t key_dim_ = dice_.one_of({8, 64, 72, 128, 136, 192, 256});
  int64_t value_dim_ = dice_.one_of({key_dim_, key_dim_, key_dim_, int64_t{24}, int64_t{128}});
  int64_t key_heads_ = dice_.one_of({1, 2});
  int64_t heads_ = key_heads_ * dice_.one_of({1, 2, 3});
  int64_t batch_ = sequences_ == Sequences::kPacked ? 1 : dice_.one_of({1, 1, 2, 3});
  int64_t queries_ = fused_ && dice_.below(2) == 0 ? 1 : dice_.one_of({1, 1, 2, 5, 17, 64, 150});
  int64_t least_keys_ = dice_.one_of({1, 40, 131, 256, 700});
  int64_t slots_ =
      sequences_ == Sequences::kPaged ? dice_.one_of({1, 5, 16, 16, 48, 200}) : least_keys_;
  int64_t keys_ = round_up(least_keys_, slots_);
  int64_t pages_ = batch_ * keys_ / slots_;
  Twin q_{dtype_,
          {batch_, heads_, queries_, key_dim_},
          dice_.one_of<Placement>({{}, {}, {}, {.padding = 8}, {.offset = 1}}),
          2};
  Twin k_{dtype_, {pages_, key_heads_, slots_, key_dim_}, {.offset = 8 * dice_.below(2)}, 3};
  Twin v_{dtype_, {pages_, key_heads_, slots_, value_dim_}, {.padding = 8 * dice_.below(2)}, 4};
  Twin out_{dtype_,
            {batch_, heads_, queries_, value_dim_},
            dice_.one_of<Placement>({{}, {}, {}, {.padding = 8}, {.step = 2}})};
  Twin lse_{DType::kFloat32, {batch_, heads_, queries_, 1}, {.padding = 1}};
  std::optional<Twin> mask_;
  std::vector<Indices> indices_;
  std::optional<RandomFusions> fusions_;
  std::vector<Twin> old_cache_;
  ScoreOptions options_;
  double lse_slack_ = 1;
};

// Plans of different kinds run different code, or different paths through it.
std::array<int, 6> kind_of(const cuda::AttentionPlan& plan) {
  if (const auto* prefill = std::get_if<cuda::PrefillPlan>(&plan)) {
    const cuda::PrefillKernel& kernel = prefill->kernel;
    return {-kernel.dim, kernel.keys, kernel.teams, kernel.general ? 1 : 0,
            prefill->order.num_items() > prefill->num_blocks ? 1 : 0};
  }
  const auto& decode = std::get<cuda::DecodePlan>(plan);
  return {decode.kernel.dim,
          decode.kernel.warp_rows,
          std::min(decode.team_warps, 2),
          std::min(decode.num_teams, 2),
          decode.takes_ranges ? 0 : std::min(decode.cluster_size, 3),
          decode.copies_boxes ? decode.num_stages : 0};
}

void expect_plans_match(Sequences sequences, const cuda::DeviceInfo& device, int num_trials,
                        int repeats, bool fused = false) {
  Dice dice;
  std::map<std::pair<DType, std::array<int, 6>>, int> seen;
  for (int trial = 0; trial < num_trials && !::testing::Test::HasFailure(); ++trial) {
    RandomProblem random(dice, sequences, fused);
    const AttendProblem problem = random.on_gpu();
    std::vector plans = cuda::candidate_plans(cuda::shape_of(problem), device);
    dice.shuffle(plans);
    for (const cuda::AttentionPlan& plan : plans) {
      int& count = seen[{problem.q.dtype, kind_of(plan)}];
      if (count > trial * repeats / num_trials) continue;
      ++count;
      SCOPED_TRACE(concat("trial ", trial, ", plan ", ::testing::PrintToString(kind_of(plan))));
      random.expect_match(plan);
    }
  }
}

cuda::DeviceInfo few_sms() { return gpu_info().portable ? as_portable(small_gpu()) : small_gpu(); }

TEST_F(Attention, DenseSequences) { expect_plans_match(Sequences::kDense, few_sms(), 60, 2); }

TEST_F(Attention, PagedSequences) { expect_plans_match(Sequences::kPaged, few_sms(), 30, 2); }

TEST_F(Attention, PackedSequences) { expect_plans_match(Sequences::kPacked, few_sms(), 30, 2); }

TEST_F(Attention, Fusions) { expect_plans_match(Sequences::kPaged, few_sms(), 30, 2, true); }

// This many trials are too slow for racecheck.
TEST_F(Attention, AtLengthAndOnTheWholeDevice) {
  for (const Sequences sequences : {Sequences::kDense, Sequences::kPaged, Sequences::kPacked}) {
    expect_plans_match(sequences, few_sms(), 120, 15);
    expect_plans_match(sequences, gpu_info(), 60, 8);
  }
  expect_plans_match(Sequences::kPaged, few_sms(), 120, 15, true);
  expect_plans_match(Sequences::kPaged, gpu_info(), 60, 8, true);
}

}  // namespace
}  // namespace onchip::testing
