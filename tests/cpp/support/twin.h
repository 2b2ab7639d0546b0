// A tensor of any strides, with one copy on the host and one on the GPU.
#pragma once

#include <gtest/gtest.h>

#include <cmath>

#include "support/compare.h"
#include "support/gpu.h"

namespace onchip::testing {

// Row-major, unless the last two dimensions are transposed.
struct Placement {
  int64_t offset = 0;   // elements before the first
  int64_t padding = 0;  // after each row
  int64_t step = 1;     // along a row
  bool transposed = false;
};

class Twin {
 public:
  // Normal values, or for bool a quarter false.
  Twin(DType dtype, const Shape& shape, const Placement& placement = {}, uint32_t seed = 1)
      : offset_(placement.offset),
        view_(layout_of(dtype, shape, placement)),
        host_(random_values(dtype, extent(), seed)),
        gpu_(host_) {}

  [[nodiscard]] Tensor on_host() { return at(host_.bytes.data()); }
  [[nodiscard]] Tensor on_gpu() const { return at(gpu_.view().data); }

  // This, placed alike, in float64 and all NaN.
  [[nodiscard]] Tensor exact() {
    exact_.bytes.assign(extent() * sizeof(double), std::byte{0xff});
    Tensor tensor = view_;
    tensor.dtype = DType::kFloat64;
    tensor.data = exact_.bytes.data() + offset_ * sizeof(double);
    return tensor;
  }

  void poison() const { gpu_.poison(); }

  // After changes through on_host().
  void upload() const {
    require(
        cudaMemcpy(gpu_.view().data, host_.bytes.data(), host_.bytes.size(), cudaMemcpyDefault));
  }

  // For a tensor that both sides have changed. They may round a few elements differently.
  [[nodiscard]] bool copies_agree() const {
    return relative_error(gpu_.download(), host_) <= tolerance(host_.dtype) / 10;
  }

  // The GPU's copy is within the contract's bound of exact(), and NaN between its elements.
  [[nodiscard]] ::testing::AssertionResult matches_exact(double slack = 1) const {
    HostMatrix got = gpu_.download();
    HostMatrix wanted{DType::kFloat64, 1, extent(), exact_.bytes};
    HostMatrix rounded{got.dtype, 1, extent()};
    for (int64_t i = 0; i < extent(); ++i) {
      if (std::isnan(wanted[i])) {
        if (!std::isnan(got[i])) return ::testing::AssertionFailure() << "wrote to " << i;
        got.view().store(0, i, 0);
        wanted.view().store(0, i, 0);
      }
      if (std::isinf(wanted[i]) && got[i] == wanted[i]) {
        got.view().store(0, i, 0);
        wanted.view().store(0, i, 0);
      }
      rounded.view().store(0, i, wanted[i]);
    }
    const double error = relative_error(got, wanted);
    const double bound =
        std::max(slack * tolerance(got.dtype), 2 * relative_error(rounded, wanted));
    return ::testing::AssertionResult(error <= bound) << "error " << error << ", bound " << bound;
  }

 private:
  static Tensor layout_of(DType dtype, const Shape& shape, const Placement& placement) {
    Tensor tensor = host_tensor(nullptr, dtype, shape);
    int64_t stride = placement.step;
    for (int i = 0; i < shape.rank; ++i) {
      const int dim = shape.rank - 1 - (placement.transposed && i < 2 ? 1 - i : i);
      tensor.strides[dim] = stride;
      stride = stride * shape[dim] + (i == 0 ? placement.padding : 0);
    }
    return tensor;
  }

  static HostMatrix random_values(DType dtype, int64_t count, uint32_t seed) {
    if (dtype != DType::kBool) return random_matrix(dtype, 1, count, seed);
    HostMatrix values{dtype, 1, count};
    std::ranges::generate(values.bytes, [random = std::mt19937(seed)]() mutable {
      return static_cast<std::byte>(random() % 4);
    });
    return values;
  }

  [[nodiscard]] int64_t extent() const {
    int64_t last = offset_;
    for (int dim = 0; dim < view_.shape.rank; ++dim) {
      last += (view_.shape[dim] - 1) * view_.strides[dim];
    }
    return last + 1;
  }

  [[nodiscard]] Tensor at(void* buffer) const {
    Tensor tensor = view_;
    tensor.data = static_cast<std::byte*>(buffer) + offset_ * size_of(tensor.dtype);
    return tensor;
  }

  int64_t offset_;
  Tensor view_;
  HostMatrix host_;
  GpuMatrix gpu_;
  HostMatrix exact_{DType::kFloat64, 1, 0};
};

// Seeded choices for a test's problems.
class Dice {
 public:
  int64_t below(int64_t end) { return static_cast<int64_t>(random_() % end); }

  template <class T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[below(std::ssize(values))];
  }

  std::optional<Twin> mask(const Shape& shape) {
    const DType dtype = one_of({DType::kBool, DType::kFloat16, DType::kBFloat16, DType::kFloat32});
    const auto placement = one_of<Placement>({{}, {}, {.offset = 1}, {.transposed = true}});
    return below(5) < 2 ? std::optional(Twin(dtype, shape, placement, 7)) : std::nullopt;
  }

  template <class Plans>
  void shuffle(Plans& plans) {
    std::ranges::shuffle(plans, random_);
  }

 private:
  std::mt19937 random_{1};
};

}  // namespace onchip::testing
