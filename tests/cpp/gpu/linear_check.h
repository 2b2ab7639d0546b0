// One product, whose plans are each compared with the reference.
#pragma once

#include <set>

#include "cuda/gemm/gemm.h"
#include "cuda/linear/linear.h"
#include "cuda/linear_portable/linear.h"
#include "gpu/gpu_test.h"
#include "reference/decoding.h"

namespace onchip::testing {

// Calls `visit(count, weight, dtype)` for each type, run length and shift, counting from 1.
template <class Visit>
void for_each_variant(Visit visit) {
  const std::array scale_dtypes = {DType::kFloat16, DType::kBFloat16, DType::kFloat32};
  int count = 0;
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    for (const int group_size : {16, 32, 64, 128}) {
      for (const Shift shift : {Shift::kSymmetric, Shift::kZeroPoints}) {
        ++count;
        visit(count, WeightCase{256, 100, group_size, shift, false, scale_dtypes[count % 3]},
              dtype);
      }
    }
  }
}

// What a kernel can do beside the product.
struct Fused {
  bool norm = false;
  Activation activation = Activation::kNone;
  bool residual = false;
  double x_scale = 1;
};

inline constexpr std::array<Fused, 2> kEpilogues = {
    {{.activation = Activation::kGeGlu}, {.residual = true}}};

class LinearCheck {
 public:
  LinearCheck(const WeightCase& weight, int64_t m, DType dtype, const Fused& fused = {})
      : LinearCheck(random_weight(weight), scaled(random_matrix(dtype, m, weight.k), fused.x_scale),
                    random_matrix(dtype, 1, weight.n, 3), fused) {
    name_ = concat(weight, ", m ", m, ", ", dtype, fused.norm ? ", normed" : "",
                   fused.residual ? ", with a residual" : "", ", activation ",
                   static_cast<int>(fused.activation));
  }

  [[nodiscard]] cuda::LinearShape shape() const { return cuda::shape_of(problem()); }

  // Runs one plan of each kind, chosen at random.
  template <class Plan, class KindOf>
  void expect_match(std::vector<Plan> plans, KindOf kind_of, const cuda::DeviceInfo& device) const {
    ASSERT_FALSE(plans.empty()) << name_;
    std::ranges::shuffle(plans, std::mt19937(std::hash<std::string>()(name_)));
    std::set<decltype(kind_of(plans[0]))> seen;
    for (const Plan& plan : plans) {
      if (!seen.insert(kind_of(plan)).second) continue;
      y_.poison();
      scratch_.poison();
      require(cuda::launch_plan(problem(), plan, device));
      EXPECT_LE(relative_error(y_.download(), exact_), bound())
          << name_ << ", plan " << ::testing::PrintToString(kind_of(plan));
    }
  }

 private:
  LinearCheck(const PlainWeight& plain, HostMatrix x, HostMatrix bias, const Fused& fused)
      : fused_(fused),
        exact_{DType::kFloat64, x.rows,
               bias.cols / (fused.activation == Activation::kNone ? 1 : 2)},
        w_(plain),
        x_(x),
        bias_(bias),
        norm_(random_matrix(x.dtype, 1, x.cols, 4)),
        residual_(random_matrix(x.dtype, x.rows, exact_.cols, 5)),
        // fp32 results show errors that rounding to 16 bits would hide.
        y_({x.rows % 2 == 0 || exact_.cols < bias.cols ? x.dtype : DType::kFloat32, x.rows,
            exact_.cols}),
        scratch_({x.dtype, x.rows,
                  int64_t{cuda::layout_of(w_.packed.spec, w_.packed.packing).num_units} *
                      cuda::kUnitSlots}) {
    HostMatrix norm = norm_.download();
    HostMatrix residual = residual_.download();
    reference::fused_linear(x.view(), plain, bias.view(), fusions(norm.view(), residual.view()),
                            exact_.view());
  }

  static HostMatrix scaled(HostMatrix x, double scale) {
    for (int64_t i = 0; i < x.rows * x.cols; ++i)
      store_real(x.bytes.data(), x.dtype, i, scale * x[i]);
    return x;
  }

  [[nodiscard]] LinearFusions<Matrix> fusions(const Matrix& norm, const Matrix& residual) const {
    return {fused_.norm ? std::optional(norm) : std::nullopt,
            1e-3 * fused_.x_scale * fused_.x_scale, fused_.activation,
            fused_.residual ? std::optional(residual) : std::nullopt};
  }

  // The normed x is rounded, and an activation passes that error on twice.
  [[nodiscard]] double bound() const {
    if (!fused_.norm) return tolerance(y_.view().dtype);
    return tolerance(x_.view().dtype) * (fused_.activation == Activation::kNone ? 1 : 2);
  }

  [[nodiscard]] LinearProblem problem() const {
    return {x_.view(),
            w_.packed,
            bias_.view(),
            y_.view(),
            {.scratch = {scratch_.view().data}},
            nullptr,
            fusions(norm_.view(), residual_.view())};
  }

  Fused fused_;
  HostMatrix exact_;
  GpuWeight w_;
  GpuMatrix x_;
  GpuMatrix bias_;
  GpuMatrix norm_;
  GpuMatrix residual_;
  GpuMatrix y_;
  GpuMatrix scratch_;
  std::string name_;
};

}  // namespace onchip::testing
