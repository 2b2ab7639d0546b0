// x as 16-bit integers, which multiply at twice the rate of floats.
//
// A run's step follows its largest value, so an outlier would drown its neighbours. Where rounding
// leaves too much, the remainder becomes another term. The loops are left to the vectorizer.
namespace onchip::cpu::HWY_NAMESPACE {

HWY_INLINE int32_t magnitude_bits(float value) {
  return std::bit_cast<int32_t>(value) & 0x7fffffff;
}

// NaN if any value is.
HWY_INLINE float peak_of(std::span<const float> values) {
  int32_t peak = 0;
  for (const float value : values) peak = std::max(peak, magnitude_bits(value));
  return std::bit_cast<float>(peak);
}

// For whole words of values, none far above 1.
inline float root_mean_square(std::span<const float> values) {
  const hn::CappedTag<float, kNibblesPerWord> word;
  auto sum = Zero(word);
  for (size_t i = 0; i < values.size(); i += Lanes(word)) {
    sum = MulAdd(LoadU(word, &values[i]), LoadU(word, &values[i]), sum);
  }
  return std::sqrt(GetLane(SumOfLanes(word, sum)) / static_cast<float>(values.size()));
}

// The sum of `values`, and their sum with those negated whose `inputs` are negative.
HWY_INLINE std::array<float, 2> sums_of(std::span<const float> values, const float* inputs) {
  const hn::CappedTag<float, kNibblesPerWord> word;
  auto plain = Zero(word);
  auto turned = Zero(word);
  for (size_t i = 0; i < values.size(); i += Lanes(word)) {
    const auto value = LoadU(word, &values[i]);
    plain = Add(plain, value);
    turned = Add(turned, Xor(value, And(LoadU(word, inputs + i), SignBit(word))));
  }
  return {GetLane(SumOfLanes(word, plain)), GetLane(SumOfLanes(word, turned))};
}

// The largest power of two up to `value`, kept where its inverse is normal too.
HWY_INLINE float power_below(float value) {
  const auto power = std::bit_cast<float>(std::bit_cast<int32_t>(value) & 0x7f800000);
  return std::clamp(power, 0x1p-126F, 0x1p126F);
}

// Moves the leading 15 bits of `rest` to `values`. A step that is a power of two keeps that exact.
HWY_INLINE Term::Scale take_leading_bits(std::span<float> rest, float peak, int16_t* values) {
  constexpr float kRoundsToInteger = 0x1.8p23F;
  const float step = power_below(peak * 0x1p-14F);
  const float inverse = 1 / step;
  int32_t sum = 0;
  for (size_t i = 0; i < rest.size(); ++i) {
    const auto rounded =
        static_cast<int32_t>(rest[i] * inverse + kRoundsToInteger - kRoundsToInteger);
    const int32_t value = std::min(rounded, 0x7fff);
    values[i] = static_cast<int16_t>(value);
    rest[i] -= static_cast<float>(value) * step;
    sum += value;
  }
  return {step, sum};
}

inline std::vector<float> to_slots(std::span<const float> inputs, std::span<const int32_t> order,
                                   std::span<const Run> runs, float factor) {
  std::vector<float> slots(runs.back().end_slot);
  for (const Run& run : runs) {
    float* to = &slots[run.first_slot + run.begin % kNibblesPerWord];
    if (order.empty()) {
      for (int p = run.begin; p < run.end; ++p) *to++ = factor * inputs[p];
    } else {
      for (int p = run.begin; p < run.end; ++p) *to++ = factor * inputs[order[p]];
    }
  }
  return slots;
}

// Finite inputs no longer count. Each infinity gets a term, and so its weight's sign; past a few,
// opposite signs are all but certain.
inline std::vector<Term> terms_of_infinities(std::span<const float> slots,
                                             std::span<const Run> runs) {
  constexpr int kMaxInfinities = 16;
  const Term zeros{std::numeric_limits<float>::quiet_NaN(), std::vector<int16_t>(slots.size()),
                   std::vector<Term::Scale>(runs.size())};
  std::vector<Term> terms;
  for (size_t index = 0; index < runs.size(); ++index) {
    const Run& run = runs[index];
    for (int slot = run.first_slot; slot < run.end_slot; ++slot) {
      if (std::isfinite(slots[slot])) continue;
      if (terms.size() == kMaxInfinities) return {zeros};
      Term& term = terms.emplace_back(zeros);
      term.gain = slots[slot];
      term.values[slot] = 1;
      term.scales[index] = {.step = 1, .sum = 1};
    }
  }
  return terms;
}

// What `rest` would add to a row of y, squared. Remainders are mostly independent, but inputs of
// one size round alike. That adds up against weights of one sign, or of the inputs' signs.
inline double squared_error_of(std::span<const float> rest, std::span<const float> slots,
                               std::span<const float> peaks, std::span<const Run> runs) {
  constexpr double kByChance = 3;  // how far sums of independent remainders often exceed their mean
  double independent = 0;
  std::array<double, 2> within_runs{};
  std::array<double, 2> across_runs{};
  for (size_t index = 0; index < runs.size(); ++index) {
    const Run& run = runs[index];
    const double peak = peaks[index] * run.weight_norm;
    independent += peak * peak / 3 * (run.end - run.begin);  // spread evenly up to the peak
    const std::array sums = sums_of(run.slots_in(rest), &slots[run.first_slot]);
    for (size_t i = 0; i < sums.size(); ++i) {
      const double sum = sums[i] * run.weight_norm;
      within_runs[i] += sum * sum;
      across_runs[i] += sum;
    }
  }
  const double alike = std::max({within_runs[0], within_runs[1], across_runs[0] * across_runs[0],
                                 across_runs[1] * across_runs[1]});
  return std::max(independent, alike - kByChance * independent);
}

inline Token to_fixed_point(std::span<const float> inputs, std::span<const int32_t> order,
                            std::span<const Run> runs, float tolerance) {
  const float row_peak = peak_of(inputs);
  if (row_peak == 0) return {};
  if (!std::isfinite(row_peak))
    return {terms_of_infinities(to_slots(inputs, order, runs, 1), runs)};

  // Near 1, neither steps nor their products with scales leave the range of a float.
  const float gain = power_below(row_peak);
  const std::vector<float> slots = to_slots(inputs, order, runs, 1 / gain);
  std::vector<float> rest = slots;
  const float negligible = std::max(tolerance * root_mean_square(rest), 0x1p-110F);
  std::vector<float> peaks(runs.size());
  for (std::vector<Term> terms;;) {
    double squares = 0;  // of the remainder's peaks, input by input
    for (size_t index = 0; index < runs.size(); ++index) {
      const double peak = peaks[index] = peak_of(runs[index].slots_in(std::span(rest)));
      squares += peak * peak * (runs[index].end - runs[index].begin);
    }
    if (std::sqrt(squares / static_cast<double>(rest.size())) <= negligible) {
      return {std::move(terms), squared_error_of(rest, slots, peaks, runs) * gain * gain};
    }

    Term term{gain, std::vector<int16_t>(rest.size()), std::vector<Term::Scale>(runs.size())};
    for (size_t index = 0; index < runs.size(); ++index) {
      if (peaks[index] <= (terms.empty() ? 0 : negligible / 2)) continue;
      term.scales[index] = take_leading_bits(runs[index].slots_in(std::span(rest)), peaks[index],
                                             &term.values[runs[index].first_slot]);
    }
    terms.push_back(std::move(term));
  }
}

}  // namespace onchip::cpu::HWY_NAMESPACE
