#include "formats/gguf_blocks.h"

#include <algorithm>
#include <string>

#include "formats/grouping.h"

namespace onchip::formats {

Status find_block_type(const char* op, int32_t id, std::initializer_list<BlockType> known,
                       BlockType& type) {
  std::string names;
  for (const BlockType& each : known) {
    if (each.id == id) {
      type = each;
      return Status::ok();
    }
    names += concat(names.empty() ? "" : ", ", each.name, " (", each.id, ")");
  }
  return invalid_value(op, ": type is ", id, "; pass one of ", names);
}

Status check_blocks(const char* op, const Tensor& blocks, const BlockType& type, int64_t n,
                    int64_t k) {
  const Argument argument{op, "blocks", blocks};
  ONCHIP_TRY(check_host_array(argument, {DType::kUInt8}, std::clamp(blocks.shape.rank, 1, 3)));
  ONCHIP_TRY(check_weight_dims(op, n, k));
  if (k % type.num_values != 0) {
    return invalid_value(op, ": K is ", k, ", but a row of ", type.name, " is whole blocks of ",
                         type.num_values, " values; the shape is (N, K)");
  }
  const int64_t per_row = k / type.num_values;
  const int64_t size = type.num_bytes;
  for (const Shape& shape :
       {Shape{n * per_row * size}, Shape{n * per_row, size}, Shape{n, per_row, size}}) {
    if (blocks.shape == shape) return Status::ok();
  }
  return check_shape(argument, {n, per_row * size}, "[N, bytes in a row]");
}

}  // namespace onchip::formats
