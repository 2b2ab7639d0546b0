// A block of scores to their exponentials, in place in a buffer that stays in cache.
namespace onchip::cpu::HWY_NAMESPACE {

inline constexpr float kLowest = std::numeric_limits<float>::lowest();

// For exponents up to 0. NaN stays NaN, and what would be subnormal is 0.
HWY_INLINE hn::Vec<Floats> two_to_the(hn::Vec<Floats> exponent) {
  // Adding this leaves the nearest integer, as a biased exponent, in the lowest bits.
  const auto rounder = Set(Floats{}, 0x1.8p23F + 127);
  const auto rounded = Add(exponent, rounder);
  const auto fraction = Sub(exponent, Sub(rounded, rounder));
  // A minimax fit from -1/2 to 1/2, off by about 1e-7 and exact at 0.
  constexpr std::array kTerms = {1.0F,         0.693147F,    0.24022242F,
                                 0.055507336F, 0.009671513F, 0.0013264727F};
  auto power = Set(Floats{}, kTerms.back());
  HWY_UNROLL(8)
  for (int i = std::ssize(kTerms) - 2; i >= 0; --i)
    power = MulAdd(power, fraction, Set(Floats{}, kTerms[i]));
  const auto whole = BitCast(Floats{}, hn::ShiftLeft<23>(BitCast(Ints{}, rounded)));
  return IfThenZeroElse(Lt(exponent, Set(Floats{}, -125)), Mul(power, whole));
}

// What turns a difference of scores into a power of two.
inline float rate_of(float scale) {
  return std::min(scale * std::numbers::log2e_v<float>, std::numeric_limits<float>::max());
}

// The weights of one line. Memory would idle meanwhile, so it fetches the caller's upcoming lines.
class Weigher {
 public:
  HWY_INLINE Weigher(const ScoreBlock& block, int64_t line, float rate)
      : rate_(rate),
        input_(block.input.address + line * block.input.pitch_bytes),
        output_(block.output.address + line * block.output.pitch_bytes),
        input_bytes_(block.input.element_bytes),
        output_bytes_(block.output.element_bytes) {}

  HWY_INLINE hn::Vec<Floats> operator()(hn::Vec<Floats> scores, hn::Vec<Floats> peaks,
                                        int64_t index) const {
    __builtin_prefetch(std::bit_cast<const void*>(input_ + index * input_bytes_));
    __builtin_prefetch(std::bit_cast<const void*>(output_ + index * output_bytes_));
    return two_to_the(Mul(Sub(scores, peaks), Set(Floats{}, rate_)));
  }

 private:
  float rate_;
  uintptr_t input_;
  uintptr_t output_;
  int64_t input_bytes_;
  int64_t output_bytes_;
};

// Calls visit(scores, index) for each vector of a row, with what lies past `end` hidden.
template <class Visit>
HWY_INLINE void for_each_vector(const float* row, int64_t begin, int64_t end, Visit visit) {
  int64_t i = begin;
  for (; i + kLanes <= end; i += kLanes) visit(LoadU(Floats{}, row + i), i);
  if (i == end) return;
  visit(IfThenElse(FirstN(Floats{}, end - i), LoadU(Floats{}, row + i), Set(Floats{}, kHidden)), i);
}

HWY_INLINE float maximum_of(const float* row, KeyRange keys) {
  auto even = Set(Floats{}, kLowest);
  auto odd = even;
  for (; keys.begin + 2 * kLanes <= keys.end; keys.begin += 2 * kLanes) {
    even = Max(even, LoadU(Floats{}, row + keys.begin));
    odd = Max(odd, LoadU(Floats{}, row + keys.begin + kLanes));
  }
  for_each_vector(row, keys.begin, keys.end,
                  [&](auto scores, int64_t /*index*/) HWY_ATTR { odd = Max(odd, scores); });
  return GetLane(MaxOfLanes(Floats{}, Max(even, odd)));
}

// For a row of at least two vectors, in one pass.
HWY_INLINE float load_and_maximum(const void* from, DType dtype, int64_t size, float* row) {
  auto peak = Set(Floats{}, kLowest);
  cover<2 * kLanes>(size, [&](int64_t i) HWY_ATTR {
    const auto even = load_floats(from, dtype, i);
    const auto odd = load_floats(from, dtype, i + kLanes);
    StoreU(even, Floats{}, row + i);
    StoreU(odd, Floats{}, row + i + kLanes);
    peak = Max(peak, Max(even, odd));
  });
  return GetLane(MaxOfLanes(Floats{}, peak));
}

// Returns their sum.
HWY_INLINE double exponentiate(float* row, KeyRange keys, hn::Vec<Floats> peak,
                               const Weigher& weigh) {
  // Short stretches keep the sum's rounding small on rows of millions.
  constexpr int64_t kStretch = 1024;
  double total = 0;
  for (int64_t first = keys.begin; first < keys.end; first += kStretch) {
    auto sum = Zero(Floats{});
    for_each_vector(row, first, std::min(first + kStretch, keys.end),
                    [&](auto scores, int64_t index) HWY_ATTR {
                      const auto weights = weigh(scores, peak, index);
                      sum = Add(sum, weights);
                      StoreU(weights, Floats{}, row + index);
                    });
    total += GetLane(SumOfLanes(Floats{}, sum));
  }
  return total;
}

// Counted from the window's first column.
HWY_INLINE KeyRange visible_in(const ScoreBlock& block, int64_t line) {
  const Window& window = block.window;
  if (block.options.causal == Causal::kNone) return {0, window.cols};
  const KeyRange keys =
      visible_keys(block.options, window.row + line, block.num_queries, block.num_keys);
  return {std::clamp<int64_t>(keys.begin - window.col, 0, window.cols),
          std::clamp<int64_t>(keys.end - window.col, 0, window.cols)};
}

// Applies the options. Gives each row's maximum, and its level unless `sums` is null.
HWY_INLINE void prepare_rows(const ScoreBlock& block, float scale, float* peaks, RowSum* sums) {
  const Window& window = block.window;
  const Matrix* source = block.source;
  const float early_scale = static_cast<float>(block.options.scale) / scale;
  const auto softcap = static_cast<float>(block.options.softcap);
  const bool scales = early_scale != 1 || softcap != 0;
  const bool in_one_pass = source != nullptr && source->col_stride == 1 &&
                           window.cols >= int64_t{2} * kLanes && !scales && !block.mask &&
                           block.options.causal == Causal::kNone;
  if (source != nullptr && !in_one_pass) load_rows(*source, block.scores);
  for (int64_t line = 0; line < window.rows; ++line) {
    float* row = block.scores[line];
    double shift = 0;
    if (in_one_pass) {
      peaks[line] = load_and_maximum(source->address(line, 0), source->dtype, window.cols, row);
    } else {
      const KeyRange keys = visible_in(block, line);
      const std::span<float> visible(row + keys.begin, row + keys.end);
      if (scales) scale_and_cap(visible, early_scale, softcap);
      if (block.mask)
        shift = add_mask(visible, *block.mask, window.row + line, window.col + keys.begin);
      peaks[line] = maximum_of(row, keys);
    }
    if (sums != nullptr) sums[line].level = shift + double{scale} * peaks[line];
  }
}

// Each stage takes all rows in turn, so that the latencies of narrow ones overlap.
inline void weigh_rows(const ScoreBlock& block, float* factors, RowSum* sums) {
  const float scale = late_scale(block.options, block.mask);
  const float rate = rate_of(scale);
  float* peaks = factors;  // until each is replaced
  prepare_rows(block, scale, peaks, sums);
  for (int64_t line = 0; line < block.window.rows; ++line) {
    float* row = block.scores[line];
    const KeyRange keys = visible_in(block, line);
    const double sum = exponentiate(row, keys, Set(Floats{}, peaks[line]), {block, line, rate});
    factors[line] = factor_for(sum);
    if (sums != nullptr) sums[line].sum = sum;
    std::fill(row, row + keys.begin, 0.0F);
    std::fill(row + keys.end, row + block.window.cols, 0.0F);
  }
}

// Here a line holds one key's scores, and a lane is a query.
inline void weigh_columns(const ScoreBlock& block, float* factors, RowSum* sums) {
  const Window& window = block.window;
  const Lines scores = block.scores;
  const auto scale = static_cast<float>(block.options.scale);
  const float rate = rate_of(scale);
  load_rows(*block.source, scores);
  for (int64_t first = 0; first < window.rows; first += kLanes) {
    auto peaks = Set(Floats{}, kLowest);
    for (int64_t line = 0; line < window.cols; ++line)
      peaks = Max(peaks, LoadU(Floats{}, scores[line] + first));
    auto sum = Zero(Floats{});
    for (int64_t line = 0; line < window.cols; ++line) {
      const auto weights =
          Weigher(block, line, rate)(LoadU(Floats{}, scores[line] + first), peaks, first);
      sum = Add(sum, weights);
      StoreU(weights, Floats{}, scores[line] + first);
    }
    StoreU(IfThenZeroElse(Eq(sum, Zero(Floats{})), Div(Set(Floats{}, 1), sum)), Floats{},
           factors + first);
    if (sums == nullptr) continue;
    std::array<float, kLanes> peak_of;
    std::array<float, kLanes> sum_of;
    StoreU(peaks, Floats{}, peak_of.data());
    StoreU(sum, Floats{}, sum_of.data());
    for (int i = 0; i < kLanes; ++i) sums[first + i] = {double{scale} * peak_of[i], sum_of[i]};
  }
}

inline void scale_columns(Lines weights, const Window& window, const float* factors) {
  for (int64_t line = 0; line < window.cols; ++line) {
    for (int64_t i = 0; i < window.rows; i += kLanes) {
      float* address = weights[line] + i;
      StoreU(Mul(LoadU(Floats{}, address), LoadU(Floats{}, factors + i)), Floats{}, address);
    }
  }
}

}  // namespace onchip::cpu::HWY_NAMESPACE
