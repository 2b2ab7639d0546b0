#include "ops/linear.h"

#include <utility>

#include "ops/backends.h"
#include "ops/fusion_checks.h"
#include "ops/weight.h"
#include "reference/decoding.h"

namespace onchip::ops {
namespace {

constexpr const char* kOp = "linear";
constexpr std::initializer_list<DType> kHalves = {DType::kFloat16, DType::kBFloat16};

struct Operands {
  const Tensor& x;
  const Tensor* bias;
  const Tensor& out;
  const LinearFusions<Tensor>& fusions;

  // With no residual, `out` stands in, as its strides forbid no more than they do already.
  [[nodiscard]] const Tensor& residual() const {
    return fusions.residual ? *fusions.residual : out;
  }
};

Status check_activation(Activation activation, int64_t n) {
  if (activation < Activation::kNone || activation > Activation::kGeGlu) {
    return invalid_value(kOp, ": activation is ", static_cast<int>(activation),
                         "; pass an onchip_activation");
  }
  if (activation == Activation::kNone || n % 2 == 0) return Status::ok();
  return invalid_value(kOp, ": w has N = ", n,
                       ", but an activation takes pairs of rows; interleave gate and up");
}

Status check_norm_and_residual(const Operands& tensors, int64_t k) {
  const LinearFusions<Tensor>& fusions = tensors.fusions;
  const Tensor& y = tensors.out;
  const Argument out{kOp, "out", y};
  ONCHIP_TRY(check_norm(kOp, "norm", fusions.norm, fusions.norm_eps, k, y.device));
  if (fusions.norm) ONCHIP_TRY(check_apart(out, {kOp, "norm", *fusions.norm}));
  if (!fusions.residual) return Status::ok();
  const Tensor& r = *fusions.residual;
  const Argument residual{kOp, "residual", r};
  ONCHIP_TRY(check_operand(residual, kFloatDTypes, y.device));
  ONCHIP_TRY(check_shape(residual, y.shape, "the result's"));
  const bool in_place = r.data == y.data && r.dtype == y.dtype && r.strides == y.strides;
  return in_place ? Status::ok() : check_apart(out, residual);
}

Status check_operands(const Operands& tensors, const WeightSpec& w, Device device,
                      std::initializer_list<DType> out_dtypes) {
  const Argument x{kOp, "x", tensors.x};
  const Argument out{kOp, "out", tensors.out};
  ONCHIP_TRY(check_operand(x, device == Device{} ? kFloatDTypes : kHalves, device));
  Shape shape = tensors.x.shape;
  if (shape.rank == 0 || shape[shape.rank - 1] != w.k) {
    return invalid_value(x, " has shape ", shape, " but w has K = ", w.k, "; pass x as [..., ", w.k,
                         "]");
  }
  ONCHIP_TRY(check_activation(tensors.fusions.activation, w.n));
  const bool gated = tensors.fusions.gated();
  shape.sizes[shape.rank - 1] = gated ? w.n / 2 : w.n;
  ONCHIP_TRY(check_operand(out, out_dtypes, device));
  ONCHIP_TRY(check_shape(out, shape, gated ? "[..., N / 2]" : "[..., N]"));
  ONCHIP_TRY(check_writable(out));
  ONCHIP_TRY(check_apart(out, x));
  ONCHIP_TRY(check_norm_and_residual(tensors, w.k));
  if (tensors.bias == nullptr) return Status::ok();
  const Argument bias{kOp, "bias", *tensors.bias};
  ONCHIP_TRY(check_operand(bias, kFloatDTypes, device));
  ONCHIP_TRY(check_shape(bias, {w.n}, "[N]"));
  return check_apart(out, bias);
}

std::optional<Matrix> bias_row(const Tensor* bias) {
  return bias == nullptr ? std::nullopt : std::optional(row_of(*bias));
}

Matrix advanced(Matrix matrix, int64_t num_elements) {
  matrix.data = static_cast<std::byte*>(matrix.data) + num_elements * size_of(matrix.dtype);
  return matrix;
}

// The same rows of the tensors that have x's leading dimensions.
struct Rows {
  Matrix x;
  Matrix y;
  Matrix residual;

  [[nodiscard]] LinearFusions<Matrix> fusions(const LinearFusions<Tensor>& given) const {
    return {row_of(given.norm), given.norm_eps, given.activation,
            given.residual ? std::optional(residual) : std::nullopt};
  }
};

// Calls run(rows) for each index of the dimensions below `num_dims`, except `folded`'s.
template <class Run>
Status for_each_index(const Operands& tensors, int num_dims, unsigned folded, const Rows& rows,
                      const Run& run) {
  if (num_dims <= 0) return run(rows);
  const int dim = num_dims - 1;
  const int64_t size = (folded >> dim & 1U) != 0 ? 1 : tensors.x.shape[dim];
  for (int64_t i = 0; i < size; ++i) {
    const Rows next{advanced(rows.x, i * tensors.x.strides[dim]),
                    advanced(rows.y, i * tensors.out.strides[dim]),
                    advanced(rows.residual, i * tensors.residual().strides[dim])};
    ONCHIP_TRY(for_each_index(tensors, dim, folded, next, run));
  }
  return Status::ok();
}

// Folds as many leading dimensions into the rows as the strides allow, which is usually all.
template <class Run>
Status for_each_matrix(const Operands& tensors, const Run& run) {
  if (tensors.out.shape.empty()) return Status::ok();
  Matrix x = row_of(tensors.x);
  Matrix y = row_of(tensors.out);
  Matrix residual = row_of(tensors.residual());
  const int num_dims = tensors.x.shape.rank - 1;
  unsigned folded = 0;
  for (int dim = num_dims - 1; dim >= 0; --dim) {
    if (x.rows == 1) {
      x.row_stride = tensors.x.strides[dim];
      y.row_stride = tensors.out.strides[dim];
      residual.row_stride = tensors.residual().strides[dim];
    } else if (tensors.x.strides[dim] != x.rows * x.row_stride ||
               tensors.out.strides[dim] != y.rows * y.row_stride ||
               tensors.residual().strides[dim] != residual.rows * residual.row_stride) {
      continue;
    }
    folded |= 1U << dim;
    residual.rows = y.rows = x.rows *= tensors.x.shape[dim];
  }
  return for_each_index(tensors, num_dims, folded, {x, y, residual}, run);
}

Status check_call(const Operands& tensors, const PackedWeight& w, const LinearOptions& options) {
  const DType dtype = tensors.x.dtype;
  ONCHIP_TRY(check_weight(kOp, "w", w));
  if (tensors.fusions.any()) ONCHIP_TRY(check_feature(kOp, Feature::kLinearFusions, w.device));
  ONCHIP_TRY(dtype == DType::kFloat32
                 ? check_operands(tensors, w.spec, w.device, {dtype})
                 : check_operands(tensors, w.spec, w.device, {dtype, DType::kFloat32}));
  if (options.split_k >= 0) return Status::ok();
  return invalid_value(kOp, ": split_k is ", options.split_k, "; pass a positive number of parts");
}

}  // namespace

Status linear(const Tensor& x, const PackedWeight& w, const Tensor* bias, const Tensor& out,
              const LinearOptions& options, Stream stream, const LinearFusions<Tensor>& fusions) {
  const Backend* backend = nullptr;
  const Operands tensors{x, bias, out, fusions};
  ONCHIP_TRY(find_backend(w.device, backend));
  ONCHIP_TRY(check_call(tensors, w, options));
  const std::array<Argument, 5> others{{{kOp, "x", x},
                                        {kOp, "out", out},
                                        {kOp, "bias", bias == nullptr ? x : *bias},
                                        {kOp, "norm", fusions.norm ? *fusions.norm : x},
                                        {kOp, "residual", tensors.residual()}}};
  ONCHIP_TRY(check_scratch(options.scratch, options.scratch.num_bytes, others));
  const auto problem_of = [&](const Rows& rows) {
    return LinearProblem{rows.x, w, bias_row(bias), rows.y, options, stream, rows.fusions(fusions)};
  };
  // A later matrix may be refused for its alignment, and nothing may have been written by then.
  bool is_first = true;
  ONCHIP_TRY(for_each_matrix(tensors, [&](const Rows& rows) {
    return std::exchange(is_first, false) ? Status::ok() : backend->check_linear(problem_of(rows));
  }));
  return for_each_matrix(tensors,
                         [&](const Rows& rows) { return backend->linear(problem_of(rows)); });
}

Status linear_scratch_bytes(const Tensor& x, const PackedWeight& w, const Tensor& out,
                            const LinearOptions& options, int64_t& num_bytes,
                            const LinearFusions<Tensor>& fusions) {
  const Backend* backend = nullptr;
  const Operands tensors{x, nullptr, out, fusions};
  ONCHIP_TRY(find_backend(w.device, backend));
  ONCHIP_TRY(check_call(tensors, w, options));
  num_bytes = 0;
  return for_each_matrix(tensors, [&](const Rows& rows) {
    int64_t needed = 0;
    ONCHIP_TRY(backend->linear_scratch_bytes(
        {rows.x, w, {}, rows.y, options, nullptr, rows.fusions(fusions)}, needed));
    num_bytes = std::max(num_bytes, needed);
    return Status::ok();
  });
}

Status reference_linear(const Tensor& x, const PlainWeight& w, const Tensor* bias,
                        const Tensor& out, const LinearFusions<Tensor>& fusions) {
  const Operands tensors{x, bias, out, fusions};
  ONCHIP_TRY(check_operands(tensors, w.spec(), Device{}, {DType::kFloat64}));
  return for_each_matrix(tensors, [&](const Rows& rows) {
    reference::fused_linear(rows.x, w, bias_row(bias), rows.fusions(fusions), rows.y);
    return Status::ok();
  });
}

}  // namespace onchip::ops
