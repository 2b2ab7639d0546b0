// Codes times terms. A lane is a row of w: it adds a run exactly in 32 bits, then scales it to
// fp32.
namespace onchip::cpu::HWY_NAMESPACE {

using Pairs = hn::Repartition<int16_t, Floats>;

inline constexpr int kMaxSums = kIsAvx512 ? 16 : 8;
inline constexpr int kPrefetchWords = 64;
inline constexpr int kPrefetchGroups = 16;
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
    return std::ranges::all_of(scales,
                               [&](const Term::Scale* each) { return each[run].step == 0; });
  }
};

HWY_INLINE hn::Vec<Ints> load_zeros(const Layout& w, int64_t panel, int group, int row) {
  const Shift shift = w.spec().shift;
  if (shift != Shift::kZeroPoints)
    return Set(Ints{}, shift == Shift::kSymmetric ? kSymmetricZero : 0);
  return PromoteTo(Ints{}, LoadU(hn::Rebind<uint8_t, Floats>{}, w.zeros(panel, group) + row));
}

// Left alone, GCC reorders the integer sums until they no longer fit in registers.
HWY_INLINE void keep_in_register([[maybe_unused]] hn::Vec<Ints>& sum) {
#if HWY_ARCH_X86
  asm("" : "+v"(sum.raw));
#endif
}

// Integer sums for kVectors vectors of rows.
template <int kTerms, int kVectors>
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
      HWY_UNROLL(4)
      for (int pair = 0; pair < 4; ++pair, slot += 2) multiply_pair(words, slot);
      codes += kPanelRows;
    } while (slot < end);
  }

  HWY_INLINE void add_scaled(const Layout& w, int64_t panel, int group, int first_row,
                             float* HWY_RESTRICT totals) const {
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) {
      const int row = first_row + v * kLanes;
      const auto scale = load_floats(w.scales(panel, group), w.spec().scale_dtype, row);
      const auto zeros = load_zeros(w, panel, group, row);
      HWY_UNROLL(8)
      for (int t = 0; t < kTerms; ++t) {
        const auto sum = ConvertTo(Floats{}, Sub(RearrangeToOddPlusEven(sums_[t][v], spare_[t][v]),
                                                 Mul(zeros, Set(Ints{}, x_.scale(t).sum))));
        float* total = totals + t * kPanelRows + row;
        StoreU(MulAdd(Mul(sum, Set(Floats{}, x_.scale(t).step)), scale, LoadU(Floats{}, total)),
               Floats{}, total);
      }
    }
  }

 private:
  HWY_INLINE void multiply_pair(hn::Vec<Words> (&words)[kVectors], int64_t slot) {
    hn::Vec<Pairs> codes[kVectors];
    for (int v = 0; v < kVectors; ++v) {
      codes[v] = BitCast(Pairs{}, And(words[v], Set(Words{}, 0x000f000f)));
      words[v] = hn::ShiftRight<4>(words[v]);
    }
    HWY_UNROLL(8)
    for (int t = 0; t < kTerms; ++t) {
      int32_t bits = 0;
      std::memcpy(&bits, x_.values[t] + slot, sizeof bits);
      const auto inputs = BitCast(Pairs{}, Set(Ints{}, bits));
      for (int v = 0; v < kVectors; ++v) {
        sums_[t][v] =
            ReorderWidenMulAccumulate(Ints{}, codes[v], inputs, sums_[t][v], spare_[t][v]);
        keep_in_register(sums_[t][v]);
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

template <int kTerms>
void multiply_terms(const Tile& tile) {
  constexpr int kVectors =
      std::min<int>(std::bit_floor(unsigned{kMaxSums / kTerms}), kPanelRows / kLanes);
  const Layout w = tile.w;
  const int64_t panel = tile.panel;
  HWY_ALIGN std::array<float, kTerms * kPanelRows> totals{};
  Inputs<kTerms> x(tile);
  x.run = tile.first_run - 1;
  for (const Run run : tile.runs) {
    ++x.run;
    if (x.empty()) continue;
    __builtin_prefetch(w.scales(panel, run.group + kPrefetchGroups));
    for (int row = 0; row < kPanelRows; row += kVectors * kLanes) {
      RunSums<kTerms, kVectors> sums(x);
      sums.multiply(w.codes(panel, run.first_word) + row, run.first_slot, run.end_slot);
      sums.add_scaled(w, panel, run.group, row, totals.data());
    }
    if (w.spec().shift == Shift::kRealOffsets)
      add_offsets(x, w.offsets(panel, run.group), totals.data());
  }
  std::ranges::copy(totals, tile.sums);
}

inline void multiply(const Tile& tile) {
  static constexpr std::array<void (*)(const Tile&), kTileTerms> kByCount = {
      multiply_terms<1>, multiply_terms<2>, multiply_terms<3>, multiply_terms<4>,
      multiply_terms<5>, multiply_terms<6>, multiply_terms<7>, multiply_terms<8>};
  kByCount[tile.terms.size() - 1](tile);
}

}  // namespace onchip::cpu::HWY_NAMESPACE
