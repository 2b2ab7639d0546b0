// The scale, the cap and the mask, applied to a row of scores in place.
namespace onchip::cpu::HWY_NAMESPACE {

inline constexpr float kHidden = -std::numeric_limits<float>::infinity();

// The part of the scale that can wait until the maximum is taken away, where it costs large scores
// no digits.
inline float late_scale(const ScoreOptions& options, const std::optional<Matrix>& mask) {
  const auto scale = static_cast<float>(options.scale);
  const bool mask_adds = mask && mask->dtype != DType::kBool;
  return options.softcap != 0 || mask_adds || scale == 0 ? 1 : std::abs(scale);
}

// The last vector may reach into the slack.
HWY_NOINLINE inline void scale_and_cap(std::span<float> row, float scale, float softcap) {
  for (size_t i = 0; i < row.size(); i += kLanes) {
    auto scores = Mul(LoadU(Floats{}, row.data() + i), Set(Floats{}, scale));
    if (softcap != 0) {
      const auto ratio = Div(scores, Set(Floats{}, softcap));
      scores =
          IfThenElse(IsNaN(ratio), ratio, Mul(hn::Tanh(Floats{}, ratio), Set(Floats{}, softcap)));
    }
    StoreU(scores, Floats{}, row.data() + i);
  }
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

// Returns the shift.
HWY_NOINLINE inline double add_mask(std::span<float> row, const Matrix& mask, int64_t query,
                                    int64_t first_key) {
  const int64_t first = query * mask.row_stride + first_key * mask.col_stride;
  const bool dense = mask.col_stride == 1;
  if (dense && mask.dtype == DType::kBool) {
    const uint8_t* kept = static_cast<const uint8_t*>(mask.data) + first;
    for (size_t i = 0; i < row.size(); ++i) row[i] = kept[i] != 0 ? row[i] : kHidden;
    return 0;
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
  return shift;
}

}  // namespace onchip::cpu::HWY_NAMESPACE
