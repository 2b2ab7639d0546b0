#include "cuda/fused/linear.h"

#include "cuda/fused/passes.h"
#include "cuda/layout/operands.h"
#include "cuda/linear/linear.h"
#include "cuda/linear_portable/linear.h"

namespace onchip::cuda {
namespace {

// The kernels take an activation or a residual, in 16 bits. Invariant bits must not depend on that.
bool kernel_finishes(const LinearProblem& problem) {
  const LinearFusions<Matrix>& fusions = problem.fusions;
  if (!fusions.residual && !fusions.gated()) return true;
  if (problem.options.batch_invariant) return false;
  if (!fusions.residual) return problem.y.dtype == problem.x.dtype;
  return !fusions.gated() && fusions.residual->dtype == problem.x.dtype &&
         rows_are_pieces(*fusions.residual, 4);
}

// The product alone, with its operands moved to scratch memory where a pass stands between.
class Product {
 public:
  Product(const LinearProblem& whole, const DeviceInfo& device) : problem(whole) {
    if (!kernel_finishes(whole)) {
      needs_finish = true;
      problem.y = take(DType::kFloat32, whole.w.spec.n);
      problem.fusions.activation = Activation::kNone;
      problem.fusions.residual.reset();
    }
    if (whole.fusions.norm && (device.portable || !kernel_norms(problem, device))) {
      needs_norm = true;
      problem.x = take(whole.x.dtype, whole.x.cols);
      problem.fusions.norm.reset();
    }
  }

  LinearProblem problem;
  bool needs_norm = false;
  bool needs_finish = false;
  int64_t taken_bytes = 0;

 private:
  Matrix take(DType dtype, int64_t cols) {
    Scratch& rest = problem.options.scratch;
    const int64_t pitch = round_up(cols, kVectorBytes / size_of(dtype));
    const Matrix matrix{rest.data, dtype, problem.x.rows, cols, pitch, 1};
    const int64_t num_bytes = matrix.rows * pitch * size_of(dtype);
    rest = {std::bit_cast<void*>(std::bit_cast<uintptr_t>(rest.data) + num_bytes),
            rest.num_bytes - num_bytes};
    taken_bytes += num_bytes;
    return matrix;
  }
};

Status check_product(const LinearProblem& whole, const Product& product, const DeviceInfo& device) {
  if (product.taken_bytes > std::max<int64_t>(whole.options.scratch.num_bytes, 0)) {
    return invalid_value("linear: scratch has ", whole.options.scratch.num_bytes,
                         " bytes, but these fusions need ", product.taken_bytes,
                         "; pass what onchip_fused_linear_scratch gives");
  }
  return device.portable ? Status::ok() : check_linear(product.problem, device);
}

}  // namespace

Status check_fused_linear(const LinearProblem& problem, const DeviceInfo& device) {
  return check_product(problem, Product(problem, device), device);
}

int64_t fused_linear_scratch_bytes(const LinearProblem& problem, const DeviceInfo& device) {
  const Product product(problem, device);
  return product.taken_bytes + (device.portable ? portable_linear_scratch_bytes
                                                : linear_scratch_bytes)(product.problem, device);
}

Status fused_linear(const LinearProblem& problem, const DeviceInfo& device) {
  const Product product(problem, device);
  if (product.taken_bytes > 0) ONCHIP_TRY(check_product(problem, product, device));
  if (product.needs_norm) ONCHIP_TRY(norm_rows(problem, product.problem.x, device));
  ONCHIP_TRY((device.portable ? portable_linear : linear)(product.problem, device));
  return product.needs_finish ? finish_rows(product.problem.y, problem, device) : Status::ok();
}

}  // namespace onchip::cuda
