#include "ops/linear.h"

#include <utility>

#include "ops/backends.h"
#include "ops/weight.h"
#include "reference/reference.h"

namespace onchip::ops {
namespace {

constexpr const char* kOp = "linear";
constexpr std::initializer_list<DType> kHalves = {DType::kFloat16, DType::kBFloat16};

struct Operands {
  const Tensor& x;
  const Tensor* bias;
  const Tensor& out;
};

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
  shape.sizes[shape.rank - 1] = w.n;
  ONCHIP_TRY(check_operand(out, out_dtypes, device));
  ONCHIP_TRY(check_shape(out, shape, "[..., N]"));
  ONCHIP_TRY(check_writable(out));
  ONCHIP_TRY(check_apart(out, x));
  if (tensors.bias == nullptr) return Status::ok();
  const Argument bias{kOp, "bias", *tensors.bias};
  ONCHIP_TRY(check_operand(bias, kFloatDTypes, device));
  ONCHIP_TRY(check_shape(bias, {w.n}, "[N]"));
  return check_apart(out, bias);
}

// The tensor's last dimension, as one row.
Matrix row_of(const Tensor& tensor) {
  const int last = tensor.shape.rank - 1;
  return {.data = tensor.data,
          .dtype = tensor.dtype,
          .rows = 1,
          .cols = tensor.shape[last],
          .row_stride = 0,
          .col_stride = tensor.strides[last]};
}

std::optional<Matrix> row_of(const Tensor* tensor) {
  return tensor == nullptr ? std::nullopt : std::optional(row_of(*tensor));
}

Matrix advanced(Matrix matrix, int64_t num_elements) {
  matrix.data = static_cast<std::byte*>(matrix.data) + num_elements * size_of(matrix.dtype);
  return matrix;
}

// Calls run(x, y) for each index of the dimensions below `num_dims`, except `folded`'s.
template <class Run>
Status for_each_index(const Operands& tensors, int num_dims, unsigned folded, const Matrix& x,
                      const Matrix& y, const Run& run) {
  if (num_dims == 0) return run(x, y);
  const int dim = num_dims - 1;
  const int64_t size = (folded >> dim & 1U) != 0 ? 1 : tensors.x.shape[dim];
  for (int64_t i = 0; i < size; ++i) {
    ONCHIP_TRY(for_each_index(tensors, dim, folded, advanced(x, i * tensors.x.strides[dim]),
                              advanced(y, i * tensors.out.strides[dim]), run));
  }
  return Status::ok();
}

// Folds as many leading dimensions into the rows as the strides allow, which is usually all.
template <class Run>
Status for_each_matrix(const Operands& tensors, const Run& run) {
  if (tensors.out.shape.empty()) return Status::ok();
  Matrix x = row_of(tensors.x);
  Matrix y = row_of(tensors.out);
  const int num_dims = tensors.x.shape.rank - 1;
  unsigned folded = 0;
  for (int dim = num_dims - 1; dim >= 0; --dim) {
    if (x.rows == 1) {
      x.row_stride = tensors.x.strides[dim];
      y.row_stride = tensors.out.strides[dim];
    } else if (tensors.x.strides[dim] != x.rows * x.row_stride ||
               tensors.out.strides[dim] != y.rows * y.row_stride) {
      continue;
    }
    folded |= 1U << dim;
    y.rows = x.rows *= tensors.x.shape[dim];
  }
  return for_each_index(tensors, num_dims, folded, x, y, run);
}

Status check_call(const Operands& tensors, const PackedWeight& w, const LinearOptions& options) {
  const DType dtype = tensors.x.dtype;
  ONCHIP_TRY(check_weight(kOp, "w", w));
  ONCHIP_TRY(dtype == DType::kFloat32
                 ? check_operands(tensors, w.spec, w.device, {dtype})
                 : check_operands(tensors, w.spec, w.device, {dtype, DType::kFloat32}));
  if (options.split_k >= 0) return Status::ok();
  return invalid_value(kOp, ": split_k is ", options.split_k, "; pass a positive number of parts");
}

}  // namespace

Status linear(const Tensor& x, const PackedWeight& w, const Tensor* bias, const Tensor& out,
              const LinearOptions& options, Stream stream) {
  const Backend* backend = nullptr;
  const Operands tensors{x, bias, out};
  ONCHIP_TRY(find_backend(w.device, backend));
  ONCHIP_TRY(check_call(tensors, w, options));
  const std::array<Argument, 3> others{
      {{kOp, "x", x}, {kOp, "out", out}, {kOp, "bias", bias == nullptr ? x : *bias}}};
  ONCHIP_TRY(check_scratch(options.scratch, options.scratch.num_bytes, others));
  // A later matrix may be refused for its alignment, and nothing may have been written by then.
  bool is_first = true;
  ONCHIP_TRY(for_each_matrix(tensors, [&](const Matrix& x_rows, const Matrix& y_rows) {
    if (std::exchange(is_first, false)) return Status::ok();
    return backend->check_linear({x_rows, w, {}, y_rows, options, stream});
  }));
  return for_each_matrix(tensors, [&](const Matrix& x_rows, const Matrix& y_rows) {
    return backend->linear({x_rows, w, row_of(bias), y_rows, options, stream});
  });
}

Status linear_scratch_bytes(const Tensor& x, const PackedWeight& w, const Tensor& out,
                            const LinearOptions& options, int64_t& num_bytes) {
  const Backend* backend = nullptr;
  const Operands tensors{x, nullptr, out};
  ONCHIP_TRY(find_backend(w.device, backend));
  ONCHIP_TRY(check_call(tensors, w, options));
  num_bytes = 0;
  return for_each_matrix(tensors, [&](const Matrix& x_rows, const Matrix& y_rows) {
    int64_t needed = 0;
    ONCHIP_TRY(backend->linear_scratch_bytes({x_rows, w, {}, y_rows, options, nullptr}, needed));
    num_bytes = std::max(num_bytes, needed);
    return Status::ok();
  });
}

Status reference_linear(const Tensor& x, const PlainWeight& w, const Tensor* bias,
                        const Tensor& out) {
  const Operands tensors{x, bias, out};
  ONCHIP_TRY(check_operands(tensors, w.spec(), Device{}, {DType::kFloat64}));
  return for_each_matrix(tensors, [&](const Matrix& x_rows, const Matrix& y_rows) {
    reference::linear(x_rows, w, row_of(bias), y_rows);
    return Status::ok();
  });
}

}  // namespace onchip::ops
