#include "formats/compressed_tensors.h"

#include <algorithm>
#include <vector>

#include "core/host_buffer.h"
#include "formats/codes.h"
#include "formats/group_tables.h"

namespace onchip::formats {
namespace {

constexpr const char* kRead = "from_compressed_tensors";
constexpr const char* kWrite = "to_compressed_tensors";
constexpr int kWordBytes = sizeof(uint32_t);

Status check_array(const Argument& array, std::initializer_list<DType> dtypes, const Shape& shape,
                   const char* meaning) {
  ONCHIP_TRY(check_host_array(array, dtypes, shape.rank));
  return check_shape(array, shape, meaning);
}

Status check_packed(const char* op, const Tensor& packed, int64_t n, int64_t k) {
  return check_array({op, "weight_packed", packed}, {DType::kInt32},
                     {n, ceil_div(k, kNibblesPerWord)}, "[N, K / 8]");
}

Status check_packed_zeros(const char* op, const Tensor& zeros, int64_t n, int64_t num_groups) {
  return check_array({op, "weight_zero_point", zeros}, {DType::kInt32},
                     {ceil_div(n, kNibblesPerWord), num_groups}, "[N / 8, groups]");
}

// Up to version 0.9 of the format, each zero point is a signed byte.
Status pack_signed_zeros(const Argument& zeros, int64_t n, int64_t num_groups,
                         std::span<uint32_t> words) {
  ONCHIP_TRY(check_array(zeros, {DType::kInt8}, {n, num_groups}, "[N, groups]"));
  const int64_t width = ceil_div(n, kNibblesPerWord);
  for (int64_t row = 0; row < n; ++row) {
    for (int64_t group = 0; group < num_groups; ++group) {
      const int value = +zeros.tensor.as<int8_t>()[row * num_groups + group];
      const uint32_t zero = value + kSymmetricZero;
      if (zero > 15) {
        return invalid_value(zeros, "[", row, ", ", group, "] is ", value,
                             "; a zero point of 4 bits is from -8 to 7");
      }
      words[group * width + row / kNibblesPerWord] |= zero << (4 * (row % kNibblesPerWord));
    }
  }
  return Status::ok();
}

// In the plain form's order; none if the layer has none.
Status read_zeros(const Tensor* zeros, int64_t n, int64_t num_groups,
                  std::vector<uint32_t>& words) {
  if (zeros == nullptr) return Status::ok();
  words.resize(num_groups * ceil_div(n, kNibblesPerWord));
  if (zeros->dtype == DType::kInt8) {
    return pack_signed_zeros({kRead, "weight_zero_point", *zeros}, n, num_groups, words);
  }
  ONCHIP_TRY(check_packed_zeros(kRead, *zeros, n, num_groups));
  transpose(zeros->data, zeros->shape[0], num_groups, kWordBytes, words.data());
  return Status::ok();
}

// The library fills a g_idx that it never set with -1.
bool is_unset(const Tensor& g_idx) {
  for (int64_t input = 0; input < g_idx.shape[0]; ++input) {
    if (index_at(g_idx, input) == -1) return true;
  }
  return false;
}

Status read_grouping(const CompressedLayer& layer, int64_t k, int64_t group_size,
                     Grouping& grouping) {
  const int64_t num_groups = layer.scale.shape[1];
  if (layer.g_idx != nullptr) {
    const Argument g_idx{kRead, "weight_g_idx", *layer.g_idx};
    ONCHIP_TRY(check_array(g_idx, {DType::kInt32, DType::kInt64}, {k}, "[K]"));
    if (!is_unset(*layer.g_idx)) return groups_from_index(g_idx, num_groups, group_size, grouping);
  }
  return groups_from_size(kRead, k, num_groups, group_size, grouping);
}

Status check_target(const WeightSpec& spec, const CompressedLayer& layer) {
  ONCHIP_TRY(check_packed(kWrite, layer.packed, spec.n, spec.k));
  ONCHIP_TRY(check_array({kWrite, "weight_scale", layer.scale}, {spec.scale_dtype},
                         {spec.n, spec.num_groups}, "[N, groups]"));
  if ((layer.zero_point != nullptr) != (spec.shift == Shift::kZeroPoints)) {
    return invalid_value(kWrite, ": the weight is ", spec,
                         "; pass weight_zero_point if and only if it has zero points");
  }
  if (layer.zero_point != nullptr) {
    ONCHIP_TRY(check_packed_zeros(kWrite, *layer.zero_point, spec.n, spec.num_groups));
  }
  if (layer.g_idx == nullptr) return Status::ok();
  return check_array({kWrite, "weight_g_idx", *layer.g_idx}, {DType::kInt32}, {spec.k}, "[K]");
}

}  // namespace

Status from_compressed_tensors(const CompressedLayer& layer, const int64_t* shape,
                               int64_t group_size, PlainWeight& weight) {
  const Argument scale{kRead, "weight_scale", layer.scale};
  ONCHIP_TRY(check_host_array({kRead, "weight_packed", layer.packed}, {DType::kInt32}, 2));
  ONCHIP_TRY(check_host_array(scale, kFloatDTypes, 2));
  const int64_t num_words = layer.packed.shape[1];
  const int64_t num_groups = layer.scale.shape[1];
  const bool indexed = layer.g_idx != nullptr && layer.g_idx->shape.rank == 1;
  const int64_t stored_k = indexed ? layer.g_idx->shape[0] : num_words * kNibblesPerWord;
  const int64_t n = shape != nullptr ? shape[0] : layer.packed.shape[0];
  const int64_t k = shape != nullptr ? shape[1] : stored_k;
  ONCHIP_TRY(check_weight_dims(kRead, n, k));
  ONCHIP_TRY(check_packed(kRead, layer.packed, n, k));
  ONCHIP_TRY(check_shape(scale, {n, num_groups}, "[N, groups]"));
  ONCHIP_TRY(check_num_groups(scale, num_groups));
  std::vector<uint32_t> zeros;
  ONCHIP_TRY(read_zeros(layer.zero_point, n, num_groups, zeros));
  Grouping grouping;
  ONCHIP_TRY(read_grouping(layer, k, group_size, grouping));

  weight = weight_with_zeros(n, grouping, layer.scale.dtype, zeros);
  transpose(layer.scale.data, n, num_groups, size_of(layer.scale.dtype), weight.scales(0));
  if (grouping.order.empty()) {
    transpose(layer.packed.data, n, num_words, kWordBytes, weight.codes(0));
    return Status::ok();
  }
  const std::shared_ptr<std::byte> unsorted = allocate_host(n * num_words * kWordBytes);
  transpose(layer.packed.data, n, num_words, kWordBytes, unsorted.get());
  gather_codes(reinterpret_cast<uint32_t*>(unsorted.get()), grouping.order, n, weight.codes(0));
  return Status::ok();
}

bool needs_g_idx(const PlainWeight& weight) {
  const WeightSpec& spec = weight.spec();
  Grouping inferred;
  return spec.permuted ||
         !groups_from_size(kWrite, spec.k, spec.num_groups, kInferGroupSize, inferred).is_ok() ||
         !std::ranges::equal(inferred.starts, weight.group_starts());
}

Status to_compressed_tensors(const PlainWeight& weight, const CompressedLayer& layer) {
  const WeightSpec& spec = weight.spec();
  if (spec.shift == Shift::kRealOffsets) {
    return invalid_value(kWrite, ": the format cannot hold real offsets; write the weight as GGUF");
  }
  ONCHIP_TRY(check_target(spec, layer));
  if (layer.g_idx == nullptr && needs_g_idx(weight)) {
    return invalid_value(kWrite, ": the weight's groups cannot be told from its shapes; pass ",
                         "weight_g_idx");
  }

  std::vector<int32_t> positions(spec.k);
  for (int32_t group = 0; group < spec.num_groups; ++group) {
    for (int32_t p = weight.group_starts()[group]; p < weight.group_starts()[group + 1]; ++p) {
      positions[weight.input_at(p)] = p;
      if (layer.g_idx != nullptr) layer.g_idx->as<int32_t>()[weight.input_at(p)] = group;
    }
  }
  const int64_t num_words = layer.packed.shape[1];
  const std::shared_ptr<std::byte> unsorted = allocate_host(spec.n * num_words * kWordBytes);
  gather_codes(weight.codes(0), positions, spec.n, reinterpret_cast<uint32_t*>(unsorted.get()));
  transpose(unsorted.get(), num_words, spec.n, kWordBytes, layer.packed.data);
  transpose(weight.scales(0), spec.num_groups, spec.n, size_of(spec.scale_dtype), layer.scale.data);
  if (layer.zero_point != nullptr) {
    transpose(weight.zeros(0), spec.num_groups, layer.zero_point->shape[0], kWordBytes,
              layer.zero_point->data);
  }
  return Status::ok();
}

}  // namespace onchip::formats
