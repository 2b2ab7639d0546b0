#include "cuda/runtime/tensor_map.h"

#include <array>

#include "cuda/layout/operands.h"
#include "cuda/plan/score_rule.h"
#include "cuda/runtime/driver.h"

namespace onchip::cuda {
namespace {

MapDim dim_of(const Tensor& tensor, int index, int box) {
  const int64_t size = tensor.shape[index];
  return {size, size > 1 ? 2 * tensor.strides[index] : kBulkCopyAlignment, box};
}

}  // namespace

Status encode_swizzled(void* data, std::initializer_list<MapDim> dims, CUtensorMap& map) {
  static const auto encode =
      driver_function<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled");
  constexpr size_t kMaxDims = 5;
  constexpr std::array<cuuint32_t, kMaxDims> kSteps = {1, 1, 1, 1, 1};
  std::array<cuuint64_t, kMaxDims> sizes{};
  std::array<cuuint64_t, kMaxDims> strides{};
  std::array<cuuint32_t, kMaxDims> box{};
  cuuint32_t rank = 0;
  for (const MapDim& dim : dims) {
    sizes[rank] = dim.size;
    strides[rank] = dim.stride_bytes;
    box[rank++] = dim.box;
  }
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, rank, data, sizes.data(), &strides[1],
             box.data(), kSteps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result == CUDA_SUCCESS) return Status::ok();
  return {StatusCode::kFailed, concat("CUDA failed to describe a tensor: driver error ", result)};
}

bool can_encode_rows(const Matrix& matrix) {
  return size_of(matrix.dtype) == 2 && matrix.cols > 0 &&
         rows_are_pieces(matrix, kBulkCopyAlignment) &&
         (matrix.rows == 1 || matrix.row_stride >= matrix.cols);
}

Status encode_rows(const Matrix& matrix, int box_rows, CUtensorMap& map) {
  const int64_t row_bytes = 2 * (matrix.rows > 1 ? matrix.row_stride : matrix.cols);
  return encode_swizzled(matrix.data,
                         {{.size = matrix.cols, .stride_bytes = 2, .box = kChunkInputs},
                          {.size = matrix.rows, .stride_bytes = row_bytes, .box = box_rows}},
                         map);
}

bool can_encode_tokens(const Tensor& tensor) {
  constexpr int kRun = kBulkCopyAlignment / 2;
  for (int dim = 0; dim < 3; ++dim) {
    if (tensor.shape[dim] > 1 && tensor.strides[dim] < 0) return false;
  }
  return tensor.shape[3] % kRun == 0 && rows_are_aligned(tensor, kRun);
}

Status encode_tokens(const Tensor& tensor, int box_tokens, CUtensorMap& map) {
  return encode_swizzled(tensor.data,
                         {dim_of(tensor, 3, kChunkInputs), dim_of(tensor, 2, box_tokens),
                          dim_of(tensor, 1, 1), dim_of(tensor, 0, 1)},
                         map);
}

Status encode_stacks(const Tensor& tensor, int box_tokens, int box_chunks, CUtensorMap& map) {
  const int64_t num_chunks = box_chunks == 1 ? 1 : tensor.shape[3] / kChunkInputs;
  return encode_swizzled(tensor.data,
                         {{tensor.shape[3] / num_chunks, 2, kChunkInputs},
                          dim_of(tensor, 2, box_tokens),
                          {num_chunks, kChunkBytes, box_chunks},
                          dim_of(tensor, 1, 1),
                          dim_of(tensor, 0, 1)},
                         map);
}

}  // namespace onchip::cuda
