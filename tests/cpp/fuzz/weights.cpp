// The format converters, and all that joins, cuts, packs and writes their results.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/math.h"
#include "formats/gguf_blocks.h"
#include "fuzz/targets.h"

namespace onchip::fuzz {
namespace {

constexpr Layout kDense = Layout::kContiguous;
constexpr int64_t kAnyWord = int64_t{1} << 32;

template <class Make>
Plain made_by(Trial& trial, const Make& make) {
  onchip_plain* plain = nullptr;
  const bool made = trial.call([&] {
    onchip_plain_free(std::exchange(plain, nullptr));
    return make(&plain);
  });
  require(made == (plain != nullptr), "a weight comes with success, and only then");
  return Plain(plain);
}

onchip_plain_form form_of(const Plain& plain) {
  onchip_plain_form form{};
  require(onchip_plain_get_form(plain.get(), &form) == ONCHIP_OK, "a weight has a form");
  return form;
}

std::vector<double> dense_of(Trial& trial, const Plain& plain) {
  const onchip_plain_form form = form_of(plain);
  const onchip_tensor* out = trial.exact({form.n, form.k});
  require(trial.call([&] { return onchip_plain_dequantize(plain.get(), out); }),
          "a weight has values");
  return trial.values(out);
}

bool are_same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

void require_values(Trial& trial, const Plain& plain, const std::vector<double>& expected,
                    const char* promise) {
  if (plain) require(std::ranges::equal(dense_of(trial, plain), expected, are_same), promise);
}

const onchip_tensor* group_index(Trial& trial, int64_t k, int64_t group_size) {
  if (!trial.one_in(2) || k > 4096) return nullptr;
  const int64_t step = trial.among({1, 7919});
  Sizes groups(k);
  for (int64_t input = 0; input < k; ++input) groups[input] = input * step % k / group_size;
  return trial.input(trial.index_dtype(), {k}, trial.indices(groups), kDense);
}

// These bytes make halves of at most 1/8.
const onchip_tensor* blocks_of(Trial& trial, const formats::BlockType& type, int64_t n, int64_t k) {
  const bool any_bytes = trial.integer(1) != 1;
  return trial.input(ONCHIP_UINT8, {n, k / type.num_values * type.num_bytes},
                     trial.integers(any_bytes              ? 256
                                    : type.num_values > 32 ? 0x18
                                                           : 0x30),
                     kDense);
}

Plain from_gguf(Trial& trial, int64_t n, int64_t k) {
  const auto type =
      trial.among({formats::kQ40, formats::kQ41, k % 256 == 0 ? formats::kQ4K : formats::kQ40});
  const onchip_tensor* blocks = blocks_of(trial, type, n, k);
  const std::array numbers = {trial.integer(type.id), trial.integer(n), trial.integer(k)};
  return made_by(trial, [&](onchip_plain** plain) {
    return onchip_plain_from_gguf(blocks, static_cast<int32_t>(numbers[0]), numbers[1], numbers[2],
                                  plain);
  });
}

Plain written_and_read(Trial& trial, const Plain& plain) {
  const onchip_plain_form form = form_of(plain);
  if (form.gguf_type != 0) {
    const auto* blocks = trial.output(ONCHIP_UINT8, {form.n, form.gguf_row_bytes}, kDense);
    if (!trial.call([&] { return onchip_plain_to_gguf(plain.get(), blocks); })) return {};
    return made_by(trial, [&](onchip_plain** back) {
      return onchip_plain_from_gguf(blocks, form.gguf_type, form.n, form.k, back);
    });
  }
  const auto words = [&](bool needed, const Sizes& shape) {
    return needed ? trial.output(ONCHIP_INT32, shape, kDense) : nullptr;
  };
  const auto* packed = words(true, {form.n, ceil_div(form.k, 8)});
  const auto* scale = trial.output(form.scale_dtype, {form.n, form.num_groups}, kDense);
  const auto* zeros = words(form.zero_points != 0, {ceil_div(form.n, 8), form.num_groups});
  const auto* g_idx = words(form.needs_g_idx != 0, {form.k});
  const auto write = [&] {
    return onchip_plain_to_compressed_tensors(plain.get(), packed, scale, zeros, g_idx);
  };
  if (!trial.call(write)) return {};
  const std::array shape = {form.n, form.k};
  return made_by(trial, [&](onchip_plain** back) {
    return onchip_plain_from_compressed_tensors(packed, scale, zeros, g_idx, shape.data(), 0, back);
  });
}

Plain joined_to_itself(Trial& trial, const Plain& plain, const std::vector<double>& dense) {
  const onchip_plain_form form = form_of(plain);
  const bool alternates = trial.one_in(2);
  const std::array<const onchip_plain*, 2> parts = {plain.get(), plain.get()};
  Plain joined = made_by(trial, [&](onchip_plain** result) {
    return alternates ? onchip_plain_interleave(parts[0], parts[1], result)
                      : onchip_plain_concat(parts.data(), parts.size(), result);
  });
  std::vector<double> expected;
  for (int64_t row = 0; form.k > 0 && row < 2 * form.n; ++row) {
    const auto first = dense.begin() + (alternates ? row / 2 : row % form.n) * form.k;
    expected.insert(expected.end(), first, first + form.k);
  }
  require_values(trial, joined, expected, "joining keeps the values");
  return joined;
}

Plain one_shard(Trial& trial, const Plain& plain, const std::vector<double>& dense) {
  const onchip_plain_form form = form_of(plain);
  const int32_t dim = trial.word(trial.up_to(1));
  const int64_t length = dim == 0 ? form.n : form.k;
  const int64_t parts = std::gcd(length, 1 + trial.up_to(11));
  const int64_t index = trial.integer(trial.up_to(parts - 1));
  const int64_t count = trial.integer(parts);
  if (form.gguf_type != 0) trial.allow_refusal();  // a cut within a block
  Plain shard = made_by(trial, [&](onchip_plain** result) {
    return onchip_plain_shard(plain.get(), dim, index, count, result);
  });
  std::vector<double> expected;
  for (int64_t i = 0; shard && i < std::ssize(dense); ++i) {
    if ((dim == 0 ? i / form.k : i % form.k) / (length / count) == index)
      expected.push_back(dense[i]);
  }
  require_values(trial, shard, expected, "cutting keeps the values");
  return shard;
}

}  // namespace

Plain plain_weight(Trial& trial, int64_t n, int64_t k) {
  enum Format { kQuantizer, kGptq, kAwq, kCompressed, kGguf };
  const int64_t format = trial.up_to(kGguf);
  if (format == kGguf && k % formats::kGgufGroupSize == 0) return from_gguf(trial, n, k);
  const auto size = trial.among<int64_t>({32, 128, 64, 1 + trial.up_to(255)});
  const int64_t groups = ceil_div(k, size);
  const int64_t group_size = trial.integer(size);
  const auto words = [&](const Sizes& shape) {
    return trial.input(ONCHIP_INT32, shape, trial.integers(kAnyWord), kDense);
  };
  const auto reals = [&](const Sizes& shape, double most) {
    const int32_t dtype = trial.float_dtype();
    return trial.input(dtype, shape, trial.reals(-most, most), kDense);
  };
  const bool is_gptq = format == kGptq && k % 8 == 0;
  if (is_gptq || (format == kAwq && n % 8 == 0)) {
    const auto* qweight = words(is_gptq ? Sizes{k / 8, n} : Sizes{k, n / 8});
    const auto* qzeros = words({groups, ceil_div(n, 8)});
    const auto* scales = reals({groups, n}, 0.125);
    const auto* g_idx = group_index(trial, k, size);
    const int32_t version = trial.word(1 + trial.up_to(1));
    return made_by(trial, [&](onchip_plain** plain) {
      return is_gptq ? onchip_plain_from_gptq(qweight, qzeros, scales, g_idx, group_size, version,
                                              plain)
                     : onchip_plain_from_awq(qweight, qzeros, scales, group_size, plain);
    });
  }
  if (format == kCompressed) {
    const auto* packed = words({n, ceil_div(k, 8)});
    const auto* scale = reals({n, groups}, 0.125);
    const onchip_tensor* zeros = trial.one_in(2) ? words({ceil_div(n, 8), groups}) : nullptr;
    if (trial.one_in(4))
      zeros = trial.input(ONCHIP_INT8, {n, groups}, trial.indices({-8, 7, 0}), kDense);
    const auto* g_idx = group_index(trial, k, size);
    const std::array shape = {trial.integer(n), trial.integer(k)};
    const bool tells_shape = k % 8 != 0 || trial.one_in(2);
    return made_by(trial, [&](onchip_plain** plain) {
      return onchip_plain_from_compressed_tensors(
          packed, scale, zeros, g_idx, tells_shape ? shape.data() : nullptr, group_size, plain);
    });
  }
  const auto* dense = reals({n, k}, 1);
  const int32_t symmetric = trial.word(trial.up_to(1));
  return made_by(trial, [&](onchip_plain** plain) {
    return onchip_plain_quantize(dense, group_size, symmetric, plain);
  });
}

bool pack(Trial& trial, const Plain& plain, onchip_weight& w) {
  if (!trial.call([&] { return onchip_weight_describe(plain.get(), kCpu, &w); })) return false;
  w.data = trial.exact({ceil_div(w.num_bytes, 8)})->data;
  return trial.call([&] { return onchip_weight_pack(plain.get(), &w, nullptr); });
}

void formats(Trial& trial) {
  const int64_t n = trial.size(6) * trial.among({8, 1, 7});
  Plain plain = plain_weight(trial, n, trial.size(4) * trial.among({32, 8, 256, 1, 45}));
  for (int64_t steps = trial.up_to(3); plain; --steps) {
    const std::vector<double> dense = dense_of(trial, plain);
    require_values(trial, written_and_read(trial, plain), dense, "writing keeps the values");
    if (onchip_weight w{}; pack(trial, plain, w)) {
      const Plain unpacked = made_by(
          trial, [&](onchip_plain** back) { return onchip_weight_unpack(&w, nullptr, back); });
      require_values(trial, unpacked, dense, "packing keeps the values");
    }
    if (steps == 0) return;
    plain = (trial.one_in(2) ? joined_to_itself : one_shard)(trial, plain, dense);
  }
}

void dense_blocks(Trial& trial) {
  const auto type =
      trial.among({formats::kQ50, formats::kQ51, formats::kQ80, formats::kQ5K, formats::kQ6K});
  const int64_t n = trial.size(5);
  const int64_t k = trial.size(3) * type.num_values;
  const auto* blocks = blocks_of(trial, type, n, k);
  const auto* out = trial.output(ONCHIP_FLOAT32, {n, k}, kDense);
  const int32_t id = trial.word(type.id);
  trial.call([&] { return onchip_gguf_dequantize(blocks, id, out); });
}

}  // namespace onchip::fuzz
