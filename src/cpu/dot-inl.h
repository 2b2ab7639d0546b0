// Queries times keys, summed in fp32. A lane is a key.
namespace onchip::cpu::HWY_NAMESPACE {

inline constexpr int kDotQueries = kIsAvx512 ? kTileQueries : kTileQueries / 2;

// What a lane holds: one float, or two bfloat16 values.
enum class Operand { kFloats, kPairs };

// Only AMD's instruction for pairs has been measured to beat two multiply-adds.
inline bool has_fast_pairs() {
#if HWY_ARCH_X86
  return kIsAvx512 && __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

template <Operand kOperand>
HWY_INLINE hn::Vec<Floats> add_product(hn::Vec<Floats> a, hn::Vec<Floats> b, hn::Vec<Floats> sum) {
#if HWY_ARCH_X86
  if constexpr (kOperand == Operand::kPairs && kIsAvx512) {
    // Highway 1.0 has no target with this instruction.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
  return MulAdd(a, b, sum);
}

// The instruction takes a subnormal value for zero.
inline bool pair_up(const float* lines, int64_t num_pairs, int64_t width, float* pairs) {
  uint32_t smallest = ~0U;  // of the magnitudes less one, so that zero does not count
  for (int64_t pair = 0; pair < num_pairs; ++pair, lines += 2 * width, pairs += width) {
    for (int64_t i = 0; i < width; ++i) {
      const auto low = std::bit_cast<uint32_t>(lines[i]);
      const auto high = std::bit_cast<uint32_t>(lines[width + i]);
      smallest = std::min({smallest, (low & 0x7fffffff) - 1, (high & 0x7fffffff) - 1});
      pairs[i] = std::bit_cast<float>(low >> 16 | (high & 0xffff0000));
    }
  }
  return smallest >= std::bit_cast<uint32_t>(std::numeric_limits<float>::min()) - 1;
}

template <Operand kOperand>
HWY_INLINE void dot_in_registers(const float* queries, const float* keys, int64_t dim,
                                 Lines scores) {
  hn::Vec<Floats> low[kDotQueries];
  hn::Vec<Floats> high[kDotQueries];
  for (int query = 0; query < kDotQueries; ++query) low[query] = high[query] = Zero(Floats{});
  for (int64_t i = 0; i < dim; ++i, queries += kTileQueries, keys += kPanelKeys) {
    const auto low_keys = LoadU(Floats{}, keys);
    const auto high_keys = LoadU(Floats{}, keys + kLanes);
    HWY_UNROLL(12)
    for (int query = 0; query < kDotQueries; ++query) {
      const auto value = Set(Floats{}, queries[query]);
      low[query] = add_product<kOperand>(value, low_keys, low[query]);
      high[query] = add_product<kOperand>(value, high_keys, high[query]);
    }
  }
  HWY_UNROLL(12)
  for (int query = 0; query < kDotQueries; ++query) {
    StoreU(low[query], Floats{}, scores[query]);
    StoreU(high[query], Floats{}, scores[query] + kLanes);
  }
}

template <Operand kOperand>
void dot(const float* queries, const float* keys, int64_t dim, Lines scores) {
  for (int query = 0; query < kTileQueries; query += kDotQueries) {
    for (int key = 0; key < kPanelKeys; key += 2 * kLanes) {
      dot_in_registers<kOperand>(queries + query, keys + key, dim,
                                 {scores[query] + key, scores.pitch});
    }
  }
}

}  // namespace onchip::cpu::HWY_NAMESPACE
