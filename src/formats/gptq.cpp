#include "formats/gptq.h"

#include <algorithm>
#include <vector>

#include "core/parallel.h"
#include "formats/codes.h"
#include "formats/group_tables.h"

namespace onchip::formats {
namespace {

constexpr const char* kOp = "from_gptq";

// Version 1 stores the word minus this, borrows included, so it is added back to the whole word.
constexpr uint32_t kOneInEveryNibble = 0x11111111;

std::string suspect_zeros(std::span<const uint32_t> stored, int64_t n, int version) {
  const uint32_t other_symmetric_zero = version == 1 ? kSymmetricZero : kSymmetricZero - 1;
  if (!stored.empty() && all_zeros_are(other_symmetric_zero, stored, n)) {
    return concat(kOp, ": every stored zero point is ", other_symmetric_zero, ", which is how ",
                  "version ", 3 - version, " writes a symmetric layer, but version is ", version,
                  "; check checkpoint_format, as the wrong version shifts every weight");
  }
  // AutoGPTQ ORs in an unmasked -1 for a zero point of 0, which fills the nibbles above it.
  const auto damaged =
      std::ranges::count_if(stored, [](uint32_t word) { return word >> 24 == 0xff; });
  if (version == 1 && damaged > 0) {
    return concat(kOp, ": ", damaged, " words of qzeros end in a run of 0xF nibbles; AutoGPTQ ",
                  "writes these when a zero point is 0, and the neighbouring zero points are lost");
  }
  return {};
}

Status read_grouping(const GptqLayer& layer, Grouping& grouping) {
  const int64_t num_words = layer.qweight.shape[0];
  const int64_t num_groups = layer.scales.shape[0];
  if (layer.g_idx == nullptr) {
    return groups_from_size(kOp, num_words * kNibblesPerWord, num_groups, layer.group_size,
                            grouping);
  }
  const Argument g_idx{kOp, "g_idx", *layer.g_idx};
  ONCHIP_TRY(check_host_array(g_idx, {DType::kInt32, DType::kInt64}, 1));
  const int64_t k = layer.g_idx->shape[0];
  if (ceil_div(k, kNibblesPerWord) != num_words) {
    return invalid_value(g_idx, " has ", k, " entries, but the ", num_words, " rows of qweight ",
                         "hold ", num_words * kNibblesPerWord, " inputs of 4 bits");
  }
  return groups_from_index(g_idx, num_groups, layer.group_size, grouping);
}

void sort_codes(const uint32_t* qweight, const PlainWeight& weight) {
  const int64_t n = weight.spec().n;
  if (weight.spec().permuted) return gather_codes(qweight, weight.order(), n, weight.codes(0));
  parallel_for(ceil_div(weight.spec().k, kNibblesPerWord), n, [&](int64_t begin, int64_t end) {
    std::copy(qweight + begin * n, qweight + end * n, weight.codes(begin));
  });
}

}  // namespace

Status from_gptq(const GptqLayer& layer, PlainWeight& weight, std::string& warning) {
  if (layer.version != 1 && layer.version != 2) {
    return invalid_value(kOp, ": version is ", layer.version,
                         "; pass 1 for checkpoint_format gptq or 2 for gptq_v2");
  }
  ONCHIP_TRY(check_host_array({kOp, "qweight", layer.qweight}, {DType::kInt32}, 2));
  const int64_t n = layer.qweight.shape[1];
  ONCHIP_TRY(check_weight_dims(kOp, n, layer.qweight.shape[0] * kNibblesPerWord));
  std::vector<uint32_t> zeros;
  ONCHIP_TRY(read_group_tables(kOp, layer.scales, layer.qzeros, n, zeros));
  Grouping grouping;
  ONCHIP_TRY(read_grouping(layer, grouping));

  warning = suspect_zeros(zeros, n, layer.version);
  if (layer.version == 1) {
    for (uint32_t& word : zeros) word += kOneInEveryNibble;
  }
  weight = weight_from_tables(grouping, layer.scales, zeros);
  sort_codes(layer.qweight.as<uint32_t>(), weight);
  return Status::ok();
}

}  // namespace onchip::formats
