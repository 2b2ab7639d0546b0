// One row of scores to their exponentials, in place in a buffer that stays in cache.
namespace onchip::cpu::HWY_NAMESPACE {

inline constexpr float kHidden = -std::numeric_limits<float>::infinity();

// For exponents up to 0. NaN stays NaN, and what would be subnormal is 0.
HWY_INLINE hn::Vec<Floats> two_to_the(hn::Vec<Floats> exponent) {
  // Adding this leaves the nearest integer, as a biased exponent, in the lowest bits.
  const auto rounder = Set(Floats{}, 0x1.8p23F + 127);
  const auto rounded = Add(exponent, rounder);
  const auto fraction = Sub(exponent, Sub(rounded, rounder));
  static constexpr std::array kTaylor = [] {
    std::array<float, 7> terms{1};
    for (int i = 1; i < std::ssize(terms); ++i)
      terms[i] = terms[i - 1] * std::numbers::ln2_v<float> / static_cast<float>(i);
    return terms;
  }();
  auto power = Set(Floats{}, kTaylor.back());
  HWY_UNROLL(8)
  for (int i = std::ssize(kTaylor) - 2; i >= 0; --i)
    power = MulAdd(power, fraction, Set(Floats{}, kTaylor[i]));
  const auto whole = BitCast(Floats{}, hn::ShiftLeft<23>(BitCast(Ints{}, rounded)));
  return IfThenZeroElse(Lt(exponent, Set(Floats{}, -125)), Mul(power, whole));
}

// Replaces each vector by update(vector, index). The last may reach into the slack.
template <class Update>
HWY_INLINE void update_each(std::span<float> row, Update update) {
  for (size_t i = 0; i < row.size(); i += kLanes) {
    StoreU(update(LoadU(Floats{}, row.data() + i), i), Floats{}, row.data() + i);
  }
}

// Returns the part of the scale that is left to apply. Applied after the maximum is taken away, it
// costs large scores no digits.
inline float scale_and_cap(std::span<float> row, const ScoreOptions& options, bool mask_adds) {
  const auto scale = static_cast<float>(options.scale);
  const auto softcap = static_cast<float>(options.softcap);
  if (softcap != 0) {
    update_each(row, [&](auto scores, size_t /*index*/) HWY_ATTR {
      const auto ratio = Div(Mul(scores, Set(Floats{}, scale)), Set(Floats{}, softcap));
      return IfThenElse(IsNaN(ratio), ratio,
                        Mul(hn::Tanh(Floats{}, ratio), Set(Floats{}, softcap)));
    });
    return 1;
  }
  const float later = mask_adds || scale == 0 ? 1 : std::abs(scale);
  if (later != scale) {
    const float now = scale / later;
    for (float& score : row) score *= now;
  }
  return later;
}

// Softmax ignores a shift, and taking a float mask's peak away first saves the scores' digits. A
// peak that swallows them even in fp64 stays, so that such a row is uniform, as it is in PyTorch.
inline double shift_of(const Matrix& mask, int64_t query, int64_t first_key, int64_t size) {
  double peak = kHidden;
  int64_t i = 0;
  if (mask.col_stride == 1 && mask.dtype != DType::kFloat64) {
    auto peaks = Set(Floats{}, kHidden);
    for (; i + kLanes <= size; i += kLanes) {
      peaks =
          Max(peaks, load_floats(mask.data, mask.dtype, query * mask.row_stride + first_key + i));
    }
    peak = GetLane(MaxOfLanes(Floats{}, peaks));
  }
  for (; i < size; ++i) peak = std::max(peak, load_mask(mask, query, first_key + i));
  return std::abs(peak) < 0x1p53 ? peak : 0;
}

inline void add_mask(std::span<float> row, const Matrix& mask, int64_t query, int64_t first_key) {
  const int64_t first = query * mask.row_stride + first_key * mask.col_stride;
  const bool dense = mask.col_stride == 1;
  if (dense && mask.dtype == DType::kBool) {
    const uint8_t* kept = static_cast<const uint8_t*>(mask.data) + first;
    for (size_t i = 0; i < row.size(); ++i) row[i] = kept[i] != 0 ? row[i] : kHidden;
    return;
  }
  const double shift =
      mask.dtype == DType::kBool ? 0 : shift_of(mask, query, first_key, std::ssize(row));
  int64_t i = 0;
  for (; dense && mask.dtype != DType::kFloat64 && i + kLanes <= std::ssize(row); i += kLanes) {
    const auto added = load_floats(mask.data, mask.dtype, first + i);
    const auto sum =
        Add(LoadU(Floats{}, &row[i]), Sub(added, Set(Floats{}, static_cast<float>(shift))));
    StoreU(IfThenElse(Eq(added, Set(Floats{}, kHidden)), added, sum), Floats{}, &row[i]);
  }
  for (; i < std::ssize(row); ++i) {
    const double added = load_mask(mask, query, first_key + i);
    const double largest = std::numeric_limits<float>::max();
    row[i] = added == kHidden
                 ? kHidden
                 : row[i] + static_cast<float>(std::clamp(added - shift, -largest, largest));
  }
}

inline float maximum_of(std::span<const float> row) {
  auto even = Set(Floats{}, std::numeric_limits<float>::lowest());
  auto odd = even;
  for (size_t i = 0; i < row.size(); i += size_t{2} * kLanes) {
    even = Max(even, LoadU(Floats{}, row.data() + i));
    odd = Max(odd, LoadU(Floats{}, row.data() + i + kLanes));
  }
  return GetLane(MaxOfLanes(Floats{}, Max(even, odd)));
}

// Returns their sum. Memory would idle meanwhile, so it fetches the caller's next rows.
inline double exponentiate(std::span<float> row, float scale, const Prefetch& ahead) {
  // Short stretches keep the sum's rounding small on rows of millions.
  constexpr size_t kStretch = 1024;
  const auto peak = Set(Floats{}, maximum_of(row));
  const auto rate = Set(
      Floats{}, std::min(scale * std::numbers::log2e_v<float>, std::numeric_limits<float>::max()));
  const Prefetch next = ahead;
  double total = 0;
  for (size_t first = 0; first < row.size(); first += kStretch) {
    auto sum = Zero(Floats{});
    update_each(row.subspan(first, std::min(kStretch, row.size() - first)),
                [&](auto scores, size_t index) HWY_ATTR {
                  __builtin_prefetch(next.input + (first + index) * next.element_bytes, 0, 2);
                  __builtin_prefetch(next.output + (first + index) * next.element_bytes, 1, 2);
                  const auto weights = two_to_the(Mul(Sub(scores, peak), rate));
                  sum = Add(sum, weights);
                  return weights;
                });
    total += GetLane(SumOfLanes(Floats{}, sum));
  }
  return total;
}

inline float to_weights(const ScoreRow& row) {
  const std::span<float> visible =
      row.scores.subspan(row.keys.begin, row.keys.end - row.keys.begin);
  const bool mask_adds = row.mask && row.mask->dtype != DType::kBool;
  const float scale = scale_and_cap(visible, row.options, mask_adds);
  if (row.mask) add_mask(visible, *row.mask, row.query, row.keys.begin);
  std::fill_n(visible.data() + visible.size(), kRowSlack, kHidden);
  const double sum = exponentiate(visible, scale, row.ahead);
  std::ranges::fill(row.scores.first(row.keys.begin), 0.0F);
  std::ranges::fill(row.scores.subspan(row.keys.end), 0.0F);
  return sum == 0 ? 0 : static_cast<float>(1 / sum);
}

}  // namespace onchip::cpu::HWY_NAMESPACE
