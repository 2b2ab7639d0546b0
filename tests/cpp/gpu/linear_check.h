// One product, whose plans are each compared with the reference.
#pragma once

#include <set>

#include "cuda/gemm/gemm.h"
#include "cuda/linear/linear.h"
#include "cuda/linear_portable/linear.h"
#include "gpu/gpu_test.h"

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

class LinearCheck {
 public:
  LinearCheck(const WeightCase& weight, int64_t m, DType dtype)
      : LinearCheck(random_weight(weight), random_matrix(dtype, m, weight.k),
                    random_matrix(dtype, 1, weight.n, 3)) {
    name_ = concat(weight, ", m ", m, ", ", dtype);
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
      EXPECT_LE(relative_error(y_.download(), exact_), tolerance(y_.view().dtype))
          << name_ << ", plan " << ::testing::PrintToString(kind_of(plan));
    }
  }

 private:
  LinearCheck(const PlainWeight& plain, const HostMatrix& x, HostMatrix bias)
      : exact_(exact_linear(x, plain, bias.view())),
        w_(plain),
        x_(x),
        bias_(bias),
        // fp32 results show errors that rounding to 16 bits would hide.
        y_({x.rows % 2 == 0 ? x.dtype : DType::kFloat32, x.rows, bias.cols}),
        scratch_({x.dtype, x.rows,
                  int64_t{cuda::layout_of(w_.packed.spec, w_.packed.packing).num_units} *
                      cuda::kUnitSlots}) {}

  [[nodiscard]] LinearProblem problem() const {
    return {x_.view(), w_.packed, bias_.view(), y_.view(), {.scratch = {scratch_.view().data}},
            nullptr};
  }

  HostMatrix exact_;
  GpuWeight w_;
  GpuMatrix x_;
  GpuMatrix bias_;
  GpuMatrix y_;
  GpuMatrix scratch_;
  std::string name_;
};

}  // namespace onchip::testing
