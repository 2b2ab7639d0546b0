// A few queries against keys or values where they lie. A lane is an element of a token.
namespace onchip::cpu::HWY_NAMESPACE {

inline constexpr int kRowsLines = HWY_ARCH_X86 && !kIsAvx512 ? 2 : 4;  // as the registers allow
inline constexpr int kRowsVectors = 4;

// Calls visit(count, first), with a count that is a constant, for pieces that cover `size`.
template <int kMost, class Visit>
HWY_INLINE void in_pieces(int64_t size, Visit visit, int64_t first = 0) {
  for (; first + kMost <= size; first += kMost) visit(std::integral_constant<int, kMost>{}, first);
  if constexpr (kMost > 1) in_pieces<kMost / 2>(size, visit, first);
}

// Memory would idle between two lists, so reading one fetches the next, in its own order.
class Fetcher {
 public:
  HWY_INLINE explicit Fetcher(const RowList& rows)
      : next_(rows.upcoming),
        end_(next_ + rows.count),
        dim_(rows.dim),
        size_(size_of(rows.dtype)) {}

  HWY_INLINE void after_reading(int64_t num_elements) {
    for (owed_ += num_elements; owed_ >= dim_ && next_ != end_; owed_ -= dim_, ++next_) {
      const auto row = std::bit_cast<uintptr_t>(*next_);
      for (int64_t offset = 0; offset < dim_ * size_; offset += kCacheLineBytes) {
        __builtin_prefetch(std::bit_cast<const void*>(row + offset), 0, 2);
      }
    }
  }

 private:
  const std::byte* const* next_;
  const std::byte* const* end_;
  int64_t dim_;
  int64_t size_;
  int64_t owed_ = 0;
};

template <class Tag>
HWY_INLINE auto add_quarters(Tag /*tag*/, hn::Vec<Tag> values) {
  if constexpr (hn::MaxLanes(Tag{}) == 4) {
    return values;
  } else {
    const hn::Half<Tag> half;
    return add_quarters(half, Add(LowerHalf(half, values), UpperHalf(half, values)));
  }
}

// The sums of four vectors' lanes.
HWY_INLINE auto add_lanes(const hn::Vec<Floats> (&v)[kKeysAtOnce]) {
  const auto zip = [](hn::Vec<Floats> a, hn::Vec<Floats> b) HWY_ATTR {
    return Add(InterleaveLower(Floats{}, a, b), InterleaveUpper(Floats{}, a, b));
  };
  return add_quarters(Floats{}, zip(zip(v[0], v[2]), zip(v[1], v[3])));
}

template <int kLines>
HWY_INLINE void dot_lines(Lines queries, const RowList& keys, DType dtype, Lines scores,
                          Fetcher& fetcher) {
  for (int64_t key = 0; key < keys.count; key += kKeysAtOnce) {
    fetcher.after_reading(kKeysAtOnce * keys.dim);
    std::array<const std::byte*, kKeysAtOnce> rows;
    std::copy_n(keys.addresses + key, kKeysAtOnce, rows.begin());
    hn::Vec<Floats> sums[kLines][kKeysAtOnce];
    for (auto& line : sums) std::fill_n(line, kKeysAtOnce, Zero(Floats{}));
    for (int64_t i = 0; i < keys.dim; i += kLanes) {
      HWY_UNROLL(4)
      for (int j = 0; j < kKeysAtOnce; ++j) {
        const auto values = load_floats(rows[j], dtype, i);
        HWY_UNROLL(4)
        for (int line = 0; line < kLines; ++line) {
          sums[line][j] = MulAdd(values, LoadU(Floats{}, queries[line] + i), sums[line][j]);
        }
      }
    }
    HWY_UNROLL(4)
    for (int line = 0; line < kLines; ++line) {
      StoreU(add_lanes(sums[line]), hn::Full128<float>{}, scores[line] + key);
    }
  }
}

template <int kLines, int kVectors>
HWY_INLINE void mix_lines(Lines weights, const RowList& values, DType dtype, int64_t first,
                          Lines out, Fetcher& fetcher) {
  hn::Vec<Floats> sums[kLines][kVectors];
  for (auto& line : sums) std::fill_n(line, kVectors, Zero(Floats{}));
  for (int64_t key = 0; key < values.count; ++key) {
    fetcher.after_reading(int64_t{kVectors} * kLanes);
    const std::byte* row = values.addresses[key];
    HWY_UNROLL(4)
    for (int j = 0; j < kVectors; ++j) {
      const auto loaded = load_floats(row, dtype, first + j * kLanes);
      HWY_UNROLL(4)
      for (int line = 0; line < kLines; ++line) {
        sums[line][j] = MulAdd(loaded, Set(Floats{}, weights[line][key]), sums[line][j]);
      }
    }
  }
  HWY_UNROLL(16)
  for (int i = 0; i < kLines * kVectors; ++i) {
    StoreU(sums[i / kVectors][i % kVectors], Floats{},
           out[i / kVectors] + first + i % kVectors * kLanes);
  }
}

// Flattened, so that the type is a constant in the loops.
HWY_FLATTEN inline void dot_rows(Lines queries, int64_t num_lines, const RowList& keys,
                                 Lines scores) {
  Fetcher fetcher(keys);
  with_constant(keys.dtype, [&](DType dtype) HWY_ATTR {
    in_pieces<kRowsLines>(num_lines, [&](auto count, int64_t line) HWY_ATTR {
      dot_lines<count>(queries.from(line), keys, dtype, scores.from(line), fetcher);
    });
  });
}

HWY_FLATTEN inline void mix_rows(Lines weights, int64_t num_lines, const RowList& values,
                                 Lines out) {
  Fetcher fetcher(values);
  with_constant(values.dtype, [&](DType dtype) HWY_ATTR {
    in_pieces<kRowsLines>(num_lines, [&](auto count, int64_t line) HWY_ATTR {
      in_pieces<kRowsVectors>(values.dim / kLanes, [&](auto width, int64_t vector) HWY_ATTR {
        mix_lines<decltype(count)::value, width>(weights.from(line), values, dtype, vector * kLanes,
                                                 out.from(line), fetcher);
      });
    });
  });
}

}  // namespace onchip::cpu::HWY_NAMESPACE
