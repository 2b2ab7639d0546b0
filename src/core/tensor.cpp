#include "core/tensor.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <span>
#include <utility>

namespace onchip {
namespace {

std::span<const int64_t> sizes_of(const Shape& shape) {
  return {shape.sizes.data(), static_cast<size_t>(shape.rank)};
}

Shape strides_of(const Tensor& tensor) {
  Shape strides = tensor.shape;
  strides.sizes = tensor.strides;
  return strides;
}

std::string list_of(std::initializer_list<DType> dtypes) {
  std::string text;
  for (const DType& dtype : dtypes) {
    const char* separator = &dtype == dtypes.end() - 1 ? " or " : ", ";
    text += concat(text.empty() ? "" : separator, dtype);
  }
  return text;
}

bool is_contiguous(const Tensor& tensor) {
  const Tensor packed = host_tensor(tensor.data, tensor.dtype, tensor.shape);
  for (int dim = 0; dim < tensor.shape.rank; ++dim) {
    if (tensor.shape[dim] > 1 && tensor.strides[dim] != packed.strides[dim]) return false;
  }
  return true;
}

// No processor addresses more, and sums of such sizes still fit 64 bits.
constexpr double kMostBytes = 0x1p56;

// Dimensions of size 0 count as 1, since the other sizes and all strides still get multiplied.
bool fits_memory(const Tensor& tensor) {
  double count = 1;
  double reach = 0;
  for (int dim = 0; dim < tensor.shape.rank; ++dim) {
    const auto size = static_cast<double>(std::max<int64_t>(tensor.shape[dim], 1));
    count *= size;
    reach += size * std::abs(static_cast<double>(tensor.strides[dim]));
  }
  return std::max(count, reach) * size_of(tensor.dtype) <= kMostBytes;
}

// The first byte, and one past the last, of a tensor that is not empty.
std::pair<uintptr_t, uintptr_t> address_range(const Tensor& tensor) {
  auto first = reinterpret_cast<uintptr_t>(tensor.data);
  uintptr_t last = first;
  for (int dim = 0; dim < tensor.shape.rank; ++dim) {
    const int64_t reach = (tensor.shape[dim] - 1) * tensor.strides[dim] * size_of(tensor.dtype);
    (reach < 0 ? first : last) += reach;
  }
  return {first, last + size_of(tensor.dtype)};
}

// Whether the two are different columns of one buffer: the rows of both start a multiple of some
// pitch apart, and within a pitch they do not meet.
bool are_other_columns(const Tensor& a, const Tensor& b) {
  int64_t pitch = 0;
  const auto first_row = [&](Tensor tensor) {
    for (int dim = 0; dim + 1 < tensor.shape.rank; ++dim) {
      if (tensor.shape[dim] > 1)
        pitch = std::gcd(pitch, tensor.strides[dim] * size_of(tensor.dtype));
      tensor.shape.sizes[dim] = 1;
    }
    return address_range(tensor);
  };
  const auto [a_begin, a_end] = first_row(a);
  const auto [b_begin, b_end] = first_row(b);
  if (pitch == 0) return false;
  const uintptr_t gap = (b_begin % pitch + pitch - a_begin % pitch) % pitch;
  return a_end - a_begin <= gap && b_end - b_begin <= pitch - gap;
}

}  // namespace

Shape::Shape(std::initializer_list<int64_t> list) : rank(static_cast<int>(list.size())) {
  std::ranges::copy(list, sizes.begin());
}

bool Shape::operator==(const Shape& other) const {
  return std::ranges::equal(sizes_of(*this), sizes_of(other));
}

bool Shape::empty() const { return std::ranges::count(sizes_of(*this), 0) > 0; }

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  out << '[';
  for (int dim = 0; dim < shape.rank; ++dim) out << (dim > 0 ? ", " : "") << shape[dim];
  return out << ']';
}

Tensor host_tensor(void* data, DType dtype, const Shape& shape) {
  Tensor tensor{.data = data, .dtype = dtype, .device = {}, .shape = shape};
  uint64_t stride = 1;  // it wraps for a shape that check_operand refuses
  for (int dim = shape.rank - 1; dim >= 0; --dim) {
    tensor.strides[dim] = static_cast<int64_t>(stride);
    stride *= shape[dim];
  }
  return tensor;
}

int64_t num_matrices(const Tensor& tensor) {
  const auto leading = sizes_of(tensor.shape).first(tensor.shape.rank - 2);
  return std::reduce(leading.begin(), leading.end(), int64_t{1}, std::multiplies());
}

Matrix matrix_at(const Tensor& tensor, int64_t index) {
  const int rows = tensor.shape.rank - 2;
  int64_t offset = 0;
  for (int dim = rows - 1; dim >= 0; index /= tensor.shape[dim--]) {
    offset += index % tensor.shape[dim] * tensor.strides[dim];
  }
  return {tensor.as<std::byte>() + offset * size_of(tensor.dtype),
          tensor.dtype,
          tensor.shape[rows],
          tensor.shape[rows + 1],
          tensor.strides[rows],
          tensor.strides[rows + 1]};
}

std::ostream& operator<<(std::ostream& out, const Argument& argument) {
  return out << argument.op << ": " << argument.name;
}

Status check_operand(const Argument& argument, std::initializer_list<DType> dtypes, Device device) {
  const Tensor& tensor = argument.tensor;
  if (tensor.shape.rank < 0 || tensor.shape.rank > kMaxRank) {
    return invalid_value(argument, " has ", tensor.shape.rank,
                         " dimensions; reshape it to at most ", kMaxRank);
  }
  if (tensor.device != device) {
    return invalid_value(argument, " is on ", tensor.device, " but this call runs on ", device,
                         "; move one of them");
  }
  if (std::ranges::find(dtypes, tensor.dtype) == dtypes.end()) {
    return invalid_type(argument, " is ", tensor.dtype, "; pass ", list_of(dtypes));
  }
  if (std::ranges::any_of(sizes_of(tensor.shape), [](int64_t size) { return size < 0; })) {
    return invalid_value(argument, " has shape ", tensor.shape, "; sizes cannot be negative");
  }
  if (!fits_memory(tensor)) {
    return invalid_value(argument, " has shape ", tensor.shape, " and strides ", strides_of(tensor),
                         ", which no memory can hold; pass the array's own");
  }
  const bool aligned = reinterpret_cast<uintptr_t>(tensor.data) % size_of(tensor.dtype) == 0;
  if (!tensor.shape.empty() && (tensor.data == nullptr || !aligned)) {
    return invalid_value(argument, " has address ", tensor.data, "; pass memory aligned to ",
                         size_of(tensor.dtype), " bytes");
  }
  return Status::ok();
}

Status check_array(const Argument& argument, std::initializer_list<DType> dtypes, Device device,
                   int rank, const char* meaning) {
  ONCHIP_TRY(check_operand(argument, dtypes, device));
  if (argument.tensor.shape.rank == rank) return Status::ok();
  return invalid_value(argument, " has shape ", argument.tensor.shape, "; pass ", meaning);
}

Status check_host_array(const Argument& argument, std::initializer_list<DType> dtypes, int rank) {
  const Tensor& tensor = argument.tensor;
  ONCHIP_TRY(check_operand(argument, dtypes, Device{}));
  if (tensor.shape.rank != rank) {
    return invalid_value(argument, " has shape ", tensor.shape, "; pass a ", rank, "-D array");
  }
  if (!tensor.shape.empty() && !is_contiguous(tensor)) {
    return invalid_value(argument, " has strides ", strides_of(tensor), "; pass a contiguous copy");
  }
  return Status::ok();
}

Status check_shape(const Argument& argument, const Shape& expected, const char* meaning) {
  if (argument.tensor.shape == expected) return Status::ok();
  return invalid_value(argument, " has shape ", argument.tensor.shape, " but must be ", meaning,
                       " = ", expected);
}

Status check_writable(const Argument& output) {
  const Tensor& tensor = output.tensor;
  if (tensor.shape.empty()) return Status::ok();
  // Each stride must step over all that the smaller ones reach.
  for (int dim = 0; dim < tensor.shape.rank; ++dim) {
    const int64_t stride = std::abs(tensor.strides[dim]);
    int64_t reach = 0;
    for (int other = 0; other < tensor.shape.rank; ++other) {
      const int64_t step = std::abs(tensor.strides[other]);
      if (other != dim && step <= stride) reach += (tensor.shape[other] - 1) * step;
    }
    if (tensor.shape[dim] > 1 && stride <= reach) {
      return invalid_value(output, " has strides ", strides_of(tensor), " for shape ", tensor.shape,
                           ", so its elements overlap; pass a contiguous array");
    }
  }
  return Status::ok();
}

Status check_apart(const Argument& output, const Argument& input) {
  if (output.tensor.shape.empty() || input.tensor.shape.empty()) return Status::ok();
  const auto [output_begin, output_end] = address_range(output.tensor);
  const auto [input_begin, input_end] = address_range(input.tensor);
  if (output_end <= input_begin || input_end <= output_begin) return Status::ok();
  if (are_other_columns(output.tensor, input.tensor)) return Status::ok();
  return invalid_value(output, " overlaps ", input.name, " in memory; pass a separate array");
}

Status check_scratch(Scratch scratch, int64_t needed, std::span<const Argument> others) {
  constexpr int kAlignment = 16;
  if (needed == 0) return Status::ok();
  const Tensor bytes{scratch.data, DType::kBool, others.front().tensor.device, {needed}, {1}};
  const Argument argument{others.front().op, "scratch", bytes};
  const auto address = reinterpret_cast<uintptr_t>(scratch.data);
  if (address == 0 || address % kAlignment != 0 || scratch.num_bytes < needed) {
    return invalid_value(argument, " has ", scratch.num_bytes, " bytes at ", scratch.data,
                         "; pass ", needed, " on ", bytes.device, ", aligned to ", kAlignment);
  }
  for (const Argument& other : others) ONCHIP_TRY(check_apart(argument, other));
  return Status::ok();
}

}  // namespace onchip
