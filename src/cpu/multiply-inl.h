// Codes times terms. A lane is a row of w: it adds a run exactly in 32 bits, then scales it to
// fp32.
namespace onchip::cpu::HWY_NAMESPACE {

using Pairs = hn::Repartition<int16_t, Floats>;

inline constexpr int kMaxSums = kIsAvx512 ? 16 : 8;
// With fewer terms, memory sets the time, and there are too few sums to hide the latency of VNNI.
inline constexpr int kManyTerms = 4;
inline constexpr int kPrefetchWords = 96;
inline constexpr int kPrefetchGroups = 32;
inline constexpr int kWordsPerCacheLine = 16;

// One run of every term.
template <int kTerms>
struct Inputs {
  std::array<const int16_t*, kTerms> values;
  std::array<const Term::Scale*, kTerms> scales;
  int64_t run = 0;

  HWY_INLINE explicit Inputs(const Tile& tile) {
    for (int t = 0; t < kTerms; ++t) {
      values[t] = tile.terms[t]->values.data();
      scales[t] = tile.terms[t]->scales.data();
    }
  }

  [[nodiscard]] HWY_INLINE const Term::Scale& scale(int t) const { return scales[t][run]; }

  [[nodiscard]] HWY_INLINE bool empty() const {
    bool is_empty = true;
    for (int t = 0; t < kTerms; ++t) is_empty = is_empty && scale(t).step == 0;
    return is_empty;
  }
};

// Where a panel's codes and tables begin. A run may be only a few hundred instructions long, so it
// cannot afford to ask the layout.
struct PanelData {
  const uint32_t* codes;
  const std::byte* scales;
  const uint8_t* zeros;  // null unless the weight has them, as are the offsets
  const float* offsets;
  DType scale_dtype;
  int64_t scale_bytes;
  int32_t shared_zero;

  HWY_INLINE PanelData(const Layout& w, int64_t panel)
      : codes(w.codes(panel, 0)),
        scales(w.scales(panel, 0)),
        zeros(w.spec().shift == Shift::kZeroPoints ? w.zeros(panel, 0) : nullptr),
        offsets(w.spec().shift == Shift::kRealOffsets ? w.offsets(panel, 0) : nullptr),
        scale_dtype(w.spec().scale_dtype),
        scale_bytes(size_of(scale_dtype)),
        shared_zero(w.spec().shift == Shift::kSymmetric ? kSymmetricZero : 0) {}
};

template <bool kVnni>
HWY_INLINE void add_pairs(hn::Vec<Pairs> a, hn::Vec<Pairs> b, hn::Vec<Ints>& sum,
                          hn::Vec<Ints>& spare) {
  if constexpr (!kVnni) sum = ReorderWidenMulAccumulate(Ints{}, a, b, sum, spare);
#if HWY_ARCH_X86
  // Highway 1.0 does not use this instruction.
  if constexpr (kVnni) asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  // Left alone, GCC reorders the sums until they no longer fit in registers.
  if constexpr (!kVnni) asm("" : "+v"(sum.raw));
#endif
}

// Integer sums for kVectors vectors of rows.
template <int kTerms, int kVectors, bool kVnni>
class RunSums {
 public:
  HWY_INLINE explicit RunSums(const Inputs<kTerms>& x) : x_(x) {
    for (int t = 0; t < kTerms; ++t) {
      for (int v = 0; v < kVectors; ++v) sums_[t][v] = spare_[t][v] = Zero(Ints{});
    }
  }

  HWY_INLINE void multiply(const uint32_t* codes, int64_t slot, int64_t end) {
    do {
      hn::Vec<Words> words[kVectors];
      for (int v = 0; v < kVectors; ++v) words[v] = LoadU(Words{}, codes + v * kLanes);
      for (int row = 0; row < kVectors * kLanes; row += kWordsPerCacheLine) {
        __builtin_prefetch(codes + kPrefetchWords * kPanelRows + row);
      }
      multiply_pair<0>(words, slot);
      multiply_pair<1>(words, slot);
      multiply_pair<2>(words, slot);
      multiply_pair<3>(words, slot);
      slot += kNibblesPerWord;
      codes += kPanelRows;
    } while (slot < end);
  }

  // `entry` is the first row's place in the panel's tables.
  HWY_INLINE void add_scaled(const PanelData& w, int64_t entry, float* HWY_RESTRICT totals) const {
    hn::Vec<Floats> scales[kVectors];
    const auto load_scales = [&](DType dtype) HWY_ATTR {
      for (int v = 0; v < kVectors; ++v)
        scales[v] = load_floats(w.scales, dtype, entry + v * kLanes);
    };
    with_constant(w.scale_dtype, load_scales);
    if (w.zeros == nullptr) {
      return add_scaled(scales, totals, [&](int32_t sum, int /*v*/) HWY_ATTR {
        return Set(Ints{}, w.shared_zero * sum);
      });
    }
    add_scaled(scales, totals, [&](int32_t sum, int v) HWY_ATTR {
      const auto zeros = LoadU(hn::Rebind<uint8_t, Floats>{}, w.zeros + entry + v * kLanes);
      return Mul(PromoteTo(Ints{}, zeros), Set(Ints{}, sum));
    });
  }

 private:
  template <class TimesZeros>
  HWY_INLINE void add_scaled(const hn::Vec<Floats> (&scales)[kVectors], float* HWY_RESTRICT totals,
                             TimesZeros times_zeros) const {
    HWY_UNROLL(8)
    for (int t = 0; t < kTerms; ++t) {
      const Term::Scale scale = x_.scale(t);
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) {
        const auto sum = ConvertTo(Floats{}, Sub(RearrangeToOddPlusEven(sums_[t][v], spare_[t][v]),
                                                 times_zeros(scale.sum, v)));
        float* total = totals + t * kPanelRows + v * kLanes;
        StoreU(MulAdd(Mul(sum, Set(Floats{}, scale.step)), scales[v], LoadU(Floats{}, total)),
               Floats{}, total);
      }
    }
  }

  template <int kPair>
  HWY_INLINE void multiply_pair(const hn::Vec<Words> (&words)[kVectors], int64_t slot) {
    hn::Vec<Pairs> codes[kVectors];
    for (int v = 0; v < kVectors; ++v) {
      auto halves = BitCast(hn::RebindToUnsigned<Pairs>{}, words[v]);
      if constexpr (kPair > 0) halves = hn::ShiftRight<4 * kPair>(halves);
      codes[v] = BitCast(Pairs{}, halves);
      if constexpr (kPair < 3) codes[v] = And(codes[v], Set(Pairs{}, 15));
    }
    HWY_UNROLL(8)
    for (int t = 0; t < kTerms; ++t) {
      int32_t bits = 0;
      std::memcpy(&bits, x_.values[t] + slot + 2 * kPair, sizeof bits);
      const auto inputs = BitCast(Pairs{}, Set(Ints{}, bits));
      for (int v = 0; v < kVectors; ++v) {
        add_pairs<kVnni>(codes[v], inputs, sums_[t][v], spare_[t][v]);
      }
    }
  }

  const Inputs<kTerms>& x_;
  hn::Vec<Ints> sums_[kTerms][kVectors];
  hn::Vec<Ints> spare_[kTerms][kVectors];  // NEON's upper half; x86 has no use for it
};

template <int kTerms>
HWY_INLINE void add_offsets(const Inputs<kTerms>& x, const float* offsets, float* totals) {
  for (int t = 0; t < kTerms; ++t) {
    const float sum = x.scale(t).step * static_cast<float>(x.scale(t).sum);
    for (int row = 0; row < kPanelRows; ++row) totals[t * kPanelRows + row] += sum * offsets[row];
  }
}

template <int kTerms, bool kVnni>
void multiply_terms(const Tile& tile) {
  constexpr int kVectors =
      std::min<int>(std::bit_floor(unsigned{kMaxSums / kTerms}), kPanelRows / kLanes);
  const PanelData w(tile.w, tile.panel);
  HWY_ALIGN std::array<float, kTerms * kPanelRows> totals{};
  Inputs<kTerms> x(tile);
  x.run = tile.first_run - 1;
  for (const Run& run : tile.runs) {
    ++x.run;
    if (x.empty()) continue;
    const int64_t entry = int64_t{run.group} * kPanelRows;
    __builtin_prefetch(w.scales + (entry + kPrefetchGroups * kPanelRows) * w.scale_bytes);
    for (int row = 0; row < kPanelRows; row += kVectors * kLanes) {
      RunSums<kTerms, kVectors, kVnni> sums(x);
      sums.multiply(w.codes + int64_t{run.first_word} * kPanelRows + row, run.first_slot,
                    run.end_slot);
      sums.add_scaled(w, entry + row, totals.data() + row);
    }
    if (w.offsets != nullptr) add_offsets(x, w.offsets + entry, totals.data());
  }
  std::ranges::copy(totals, tile.sums);
}

template <bool kVnni>
void multiply(const Tile& tile) {
  static constexpr auto kByCount = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{multiply_terms<kIndex + 1, (kVnni && kIndex + 1 >= kManyTerms)>...};
  }
  (std::make_integer_sequence<int, kTileTerms>());
  kByCount[tile.terms.size() - 1](tile);
}

}  // namespace onchip::cpu::HWY_NAMESPACE
