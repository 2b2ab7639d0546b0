// Queries times keys, or weights times values, summed in fp32. A lane is a key or a column of v.
namespace onchip::cpu::HWY_NAMESPACE {

inline constexpr int kDotQueries = kIsAvx512 ? kTileQueries : kTileQueries / 2;

// What a lane holds: one float, or two bfloat16 values.
enum class Operand { kFloats, kPairs };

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

// The instruction takes a subnormal value for zero. A line's last vector reaches into the next.
inline bool pair_up(const float* lines, int64_t num_pairs, int64_t width, float* pairs) {
  const auto is_subnormal = [](hn::Vec<Ints> bits) HWY_ATTR {
    return And(Eq(And(bits, Set(Ints{}, 0x7f800000)), Zero(Ints{})),
               Gt(And(bits, Set(Ints{}, 0x007fffff)), Zero(Ints{})));
  };
  auto found = FirstN(Ints{}, 0);
  for (int64_t pair = 0; pair < num_pairs; ++pair, lines += 2 * width, pairs += width) {
    for (int64_t i = 0; i < width; i += kLanes) {
      const auto low = BitCast(Ints{}, LoadU(Floats{}, lines + i));
      const auto high = BitCast(Ints{}, LoadU(Floats{}, lines + width + i));
      found = Or(found, And(FirstN(Ints{}, std::min<int64_t>(width - i, kLanes)),
                            Or(is_subnormal(low), is_subnormal(high))));
      const auto both = Or(hn::ShiftRight<16>(BitCast(Words{}, low)), BitCast(Words{}, high));
      StoreU(BitCast(Floats{}, both), Floats{}, pairs + i);
    }
  }
  return AllFalse(Ints{}, found);
}

// Between the elements of the operand that is broadcast.
struct Steps {
  int64_t query;
  int64_t input;
};

inline constexpr Steps kPanelSteps{1, kTileQueries};
inline constexpr Steps kWeightSteps{pitch_for(kChunkKeys), 1};

template <Operand kOperand, Steps kSteps>
HWY_INLINE void dot_in_registers(const float* queries, const float* keys, int64_t dim,
                                 Lines scores) {
  hn::Vec<Floats> low[kDotQueries];
  hn::Vec<Floats> high[kDotQueries];
  for (int query = 0; query < kDotQueries; ++query) low[query] = high[query] = Zero(Floats{});
  for (int64_t i = 0; i < dim; ++i, queries += kSteps.input, keys += kPanelKeys) {
    const auto low_keys = LoadU(Floats{}, keys);
    const auto high_keys = LoadU(Floats{}, keys + kLanes);
    HWY_UNROLL(12)
    for (int query = 0; query < kDotQueries; ++query) {
      const auto value = Set(Floats{}, queries[query * kSteps.query]);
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

template <Operand kOperand, Steps kSteps>
void dot(const float* queries, const float* keys, int64_t dim, Lines scores) {
  for (int query = 0; query < kTileQueries; query += kDotQueries) {
    for (int key = 0; key < kPanelKeys; key += 2 * kLanes) {
      dot_in_registers<kOperand, kSteps>(queries + query * kSteps.query, keys + key, dim,
                                         scores.from(query).shifted(key));
    }
  }
}

}  // namespace onchip::cpu::HWY_NAMESPACE
