#include <gmock/gmock.h>
#include <onchip/decoder.h>
#include <onchip/onchip.h>

#include <array>
#include <thread>
#include <vector>

namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr onchip_device kCpu{ONCHIP_CPU, 0};

onchip_tensor view(void* data, std::initializer_list<int64_t> shape) {
  return onchip_tensor_view(data, ONCHIP_FLOAT32, kCpu, static_cast<int32_t>(shape.size()),
                            shape.begin());
}

// A 2 x 4 weight that 4 bits hold exactly, and one token.
class CApi : public ::testing::Test {
 protected:
  void SetUp() override {
    const onchip_tensor matrix = view(dense.data(), {2, 4});
    ASSERT_EQ(onchip_plain_quantize(&matrix, -1, 0, &plain), ONCHIP_OK);
    ASSERT_EQ(onchip_weight_describe(plain, kCpu, &w), ONCHIP_OK);
    buffer.resize(w.num_bytes);
    w.data = buffer.data();
    ASSERT_EQ(onchip_weight_pack(plain, &w, nullptr), ONCHIP_OK);
  }

  void TearDown() override { onchip_plain_free(plain); }

  onchip_status linear() { return onchip_linear(&x, &w, nullptr, &y, nullptr, nullptr); }

  void expect_refusal(onchip_status status, const char* message) {
    EXPECT_EQ(linear(), status);
    EXPECT_THAT(onchip_last_error(), HasSubstr(message));
    EXPECT_THAT(outputs, Each(-1));
  }

  std::array<float, 8> dense = {0, 1, 2, 15, -7, 8, 0, 3};
  std::array<float, 4> inputs = {1, 2, 3, 4};
  std::array<float, 2> outputs = {-1, -1};
  onchip_tensor x = view(inputs.data(), {4});
  onchip_tensor y = view(outputs.data(), {2});
  onchip_plain* plain = nullptr;
  onchip_weight w{};
  std::vector<char> buffer;
};

TEST_F(CApi, ScratchIsOptionalButChecked) {
  onchip_linear_options options{};
  options.scratch_bytes = -1;
  ASSERT_EQ(onchip_linear_scratch(&x, &w, &y, nullptr, &options.scratch_bytes), ONCHIP_OK);
  EXPECT_EQ(options.scratch_bytes, 0);
  options.scratch_bytes = 16;
  EXPECT_EQ(onchip_linear(&x, &w, nullptr, &y, &options, nullptr), ONCHIP_INVALID_VALUE);
  EXPECT_THAT(onchip_last_error(), HasSubstr("scratch has 16 bytes"));
  alignas(16) std::array<float, 4> shared = inputs;
  options.scratch = x.data = shared.data();
  EXPECT_EQ(onchip_linear(&x, &w, nullptr, &y, &options, nullptr), ONCHIP_INVALID_VALUE);
  EXPECT_THAT(onchip_last_error(), HasSubstr("scratch overlaps x"));
  EXPECT_THAT(outputs, Each(-1));
}

TEST_F(CApi, RefusesSizesAndStridesThatNoMemoryHolds) {
  x.strides[0] = int64_t{1} << 62;
  expect_refusal(ONCHIP_INVALID_VALUE, "no memory can hold");
  x = view(inputs.data(), {int64_t{1} << 32, int64_t{1} << 32, 4});
  expect_refusal(ONCHIP_INVALID_VALUE, "no memory can hold");
  x = view(inputs.data(), {1, 4});
  y = view(outputs.data(), {1, 2});
  x.strides[0] = y.strides[0] = INT64_MIN;  // never taken
  EXPECT_EQ(linear(), ONCHIP_OK);
}

TEST_F(CApi, RefusesARopeWhoseFrequenciesWouldBeInfinite) {
  const onchip_rope rope{1e4, 1e-42, 0, 0, 0, ONCHIP_ROPE_LINEAR, 0};
  EXPECT_EQ(onchip_rope_frequencies(&rope, &y), ONCHIP_INVALID_VALUE);
  EXPECT_THAT(onchip_last_error(), HasSubstr("factor is 1e-42"));
  EXPECT_THAT(outputs, Each(-1));
}

TEST_F(CApi, MultipliesAndUnpacks) {
  EXPECT_EQ(w.settled, 1);
  ASSERT_EQ(linear(), ONCHIP_OK);
  EXPECT_THAT(outputs, ElementsAre(68, 21));

  onchip_plain* unpacked = nullptr;
  std::array<float, 8> values{};
  const onchip_tensor out = view(values.data(), {2, 4});
  ASSERT_EQ(onchip_weight_unpack(&w, nullptr, &unpacked), ONCHIP_OK);
  EXPECT_EQ(onchip_plain_dequantize(unpacked, &out), ONCHIP_OK);
  EXPECT_EQ(values, dense);
  onchip_plain_free(unpacked);
}

TEST_F(CApi, NamesANullArgument) {
  EXPECT_EQ(onchip_linear(&x, nullptr, nullptr, &y, nullptr, nullptr), ONCHIP_INVALID_VALUE);
  EXPECT_STREQ(onchip_last_error(), "linear: w is null");
}

TEST_F(CApi, RefusesAWeightWithoutABuffer) {
  w.data = nullptr;
  expect_refusal(ONCHIP_INVALID_VALUE, "aligned to 16");
  w = {};
  expect_refusal(ONCHIP_INVALID_VALUE, "onchip_weight_describe");
}

TEST_F(CApi, RefusesMalformedViews) {
  const onchip_tensor good = x;
  const auto expect_after = [&](auto change, onchip_status status, const char* message) {
    x = good;
    change();
    expect_refusal(status, message);
  };
  expect_after([&] { x.dtype = 99; }, ONCHIP_INVALID_TYPE, "x is dtype 99");
  expect_after([&] { x.ndim = -1; }, ONCHIP_INVALID_VALUE, "-1 dimensions");
  expect_after([&] { x.shape[0] = -4; }, ONCHIP_INVALID_VALUE, "negative");
  expect_after([&] { x.data = nullptr; }, ONCHIP_INVALID_VALUE, "x has address");
  expect_after([&] { x.data = buffer.data() + 1; }, ONCHIP_INVALID_VALUE, "aligned to 4");
  expect_after([&] { x.device.type = 7; }, ONCHIP_INVALID_VALUE, "x is on device {7, 0}");
}

TEST_F(CApi, RefusesAStridedCheckpoint) {
  onchip_tensor matrix = view(dense.data(), {2, 2});
  matrix.strides[0] = 4;
  onchip_plain* result = nullptr;
  EXPECT_EQ(onchip_plain_quantize(&matrix, -1, 0, &result), ONCHIP_INVALID_VALUE);
  EXPECT_THAT(onchip_last_error(), HasSubstr("contiguous"));
  EXPECT_EQ(result, nullptr);
}

TEST_F(CApi, JoinsAndCutsWeights) {
  const std::array<const onchip_plain*, 2> parts = {plain, plain};
  onchip_plain* joined = nullptr;
  onchip_plain* right_half = nullptr;
  ASSERT_EQ(onchip_plain_concat(parts.data(), parts.size(), &joined), ONCHIP_OK);
  ASSERT_EQ(onchip_plain_shard(joined, 1, 1, 2, &right_half), ONCHIP_OK);
  std::array<float, 8> values{};
  const onchip_tensor out = view(values.data(), {4, 2});
  EXPECT_EQ(onchip_plain_dequantize(right_half, &out), ONCHIP_OK);
  EXPECT_THAT(values, ElementsAre(2, 15, 0, 3, 2, 15, 0, 3));
  onchip_plain_free(right_half);
  onchip_plain_free(joined);

  EXPECT_EQ(onchip_plain_concat(nullptr, 1, &joined), ONCHIP_INVALID_VALUE);
  EXPECT_STREQ(onchip_last_error(), "concat: part 0 is null");
}

TEST_F(CApi, WritesCompressedTensorsOnlyInFull) {
  onchip_plain_form form{};
  ASSERT_EQ(onchip_plain_get_form(plain, &form), ONCHIP_OK);
  EXPECT_EQ(form.group_size, 4);
  EXPECT_EQ(form.zero_points, 1);
  EXPECT_EQ(form.gguf_type, 0);

  std::array<uint32_t, 2> words{};
  std::array<float, 2> scales{};
  uint32_t zeros = 0;
  onchip_tensor packed = view(words.data(), {2, 1});
  onchip_tensor zero_point = view(&zeros, {1, 1});
  packed.dtype = zero_point.dtype = ONCHIP_INT32;
  const onchip_tensor scale = view(scales.data(), {2, 1});
  EXPECT_EQ(onchip_plain_to_compressed_tensors(plain, &packed, &scale, nullptr, nullptr),
            ONCHIP_INVALID_VALUE);
  EXPECT_EQ(onchip_plain_to_gguf(plain, &packed), ONCHIP_INVALID_VALUE);
  EXPECT_THAT(words, Each(0));
  ASSERT_EQ(onchip_plain_to_compressed_tensors(plain, &packed, &scale, &zero_point, nullptr),
            ONCHIP_OK);
  EXPECT_THAT(words, ElementsAre(0xf210, 0xa7f0));
  EXPECT_THAT(scales, Each(1));
  EXPECT_EQ(zeros, 0x70);
}

// The Tenstorrent back end refuses by the same default as a GPU's, and needs no device to do so.
TEST_F(CApi, FusionsRunOnlyWhereTheBackEndOffersThem) {
  const onchip_linear_fusions fusions{nullptr, 0, &y, ONCHIP_NO_ACTIVATION};
  ASSERT_EQ(onchip_fused_linear(&x, &w, nullptr, &fusions, &y, nullptr, nullptr), ONCHIP_OK);
  EXPECT_THAT(outputs, ElementsAre(67, 20));
  x.device = y.device = w.device = {ONCHIP_TENSTORRENT, 0};
  EXPECT_EQ(onchip_fused_linear(&x, &w, nullptr, &fusions, &y, nullptr, nullptr),
            ONCHIP_UNSUPPORTED);
  EXPECT_THAT(onchip_last_error(), HasSubstr("residual do not run on tenstorrent; use the CPU"));
  EXPECT_EQ(onchip_decoder_check_device(w.device), ONCHIP_UNSUPPORTED);
}

TEST_F(CApi, ADecoderNamesWhatItsModelLacks) {
  const onchip_layer layer{};
  onchip_model model{};
  model.embeddings = model.norm = model.inv_freq = &x;
  model.layers = &layer;
  model.num_layers = 1;
  onchip_decoder* decoder = nullptr;
  EXPECT_EQ(onchip_decoder_create(&model, &decoder), ONCHIP_INVALID_VALUE);
  EXPECT_STREQ(onchip_last_error(), "decoder: layer 0: attention_norm is null");
}

TEST_F(CApi, KeepsEachThreadsLastError) {
  w.data = nullptr;
  ASSERT_NE(linear(), ONCHIP_OK);
  std::thread([] { EXPECT_STREQ(onchip_last_error(), ""); }).join();
  EXPECT_THAT(onchip_last_error(), HasSubstr("linear"));
}

}  // namespace
