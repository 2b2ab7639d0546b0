// The caller's matrices, to and from lines of fp32. A row's last vector overlaps the one before;
// short, strided and transposed rows pass through the stack.
namespace onchip::cpu::HWY_NAMESPACE {

inline constexpr int64_t kStagedElements = 256;
// The ends of a row share their cache lines, which streaming would write in halves.
inline constexpr int64_t kMinStreamedBytes = 8 * kCacheLineBytes;

// Calls visit(index) for stretches of kStep that cover `size`, which is no less.
template <int64_t kStep = kLanes, class Visit>
HWY_INLINE void cover(int64_t size, Visit visit) {
  for (int64_t i = 0; i < size - kStep; i += kStep) visit(i);
  visit(size - kStep);
}

HWY_INLINE void widen(const void* from, DType dtype, int64_t size, float* to) {
  cover(size, [&](int64_t i) HWY_ATTR { StoreU(load_floats(from, dtype, i), Floats{}, to + i); });
}

template <Write kHow = Write::kCached>
HWY_INLINE void narrow(const float* from, float factor, int64_t size, void* to, DType dtype) {
  cover(size, [&](int64_t i) HWY_ATTR {
    store_floats<kHow>(Mul(LoadU(Floats{}, from + i), Set(Floats{}, factor)), to, dtype, i);
  });
}

HWY_INLINE void stream(const float* from, float factor, int64_t size, std::byte* to, DType dtype) {
  const int64_t bytes = size_of(dtype);
  const int64_t line = kCacheLineBytes / bytes;
  const auto begin =
      static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % kCacheLineBytes) / bytes;
  const int64_t end = size - (size - begin) % line;
  const int64_t tail = std::min(end, size - kLanes);
  if (begin > 0) narrow(from, factor, std::max<int64_t>(begin, kLanes), to, dtype);
  narrow<Write::kStreamed>(from + begin, factor, end - begin, to + begin * bytes, dtype);
  if (end < size) narrow(from + tail, factor, size - tail, to + tail * bytes, dtype);
}

HWY_INLINE void copy_strided(const void* from, int64_t from_stride, void* to, int64_t to_stride,
                             int64_t count, DType dtype) {
  const auto copy = [&](int64_t size) {
    HWY_UNROLL(4)
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(static_cast<std::byte*>(to) + i * to_stride * size,
                  static_cast<const std::byte*>(from) + i * from_stride * size, size);
    }
  };
  dtype == DType::kFloat32 ? copy(4) : copy(2);
}

// A piece of a row, in the caller's type and in fp32. Its first vector is always defined.
struct Stage {
  HWY_ALIGN std::array<std::byte, kStagedElements * sizeof(float)> raw;
  HWY_ALIGN std::array<float, kStagedElements> floats;

  Stage() {
    std::fill_n(raw.begin(), kLanes * sizeof(float), std::byte{});
    std::fill_n(floats.begin(), kLanes, 0.0F);
  }
};

inline void load_staged(const Matrix& from, int64_t row, float* to) {
  if (from.dtype == DType::kFloat32)
    return copy_strided(from.address(row, 0), from.col_stride, to, 1, from.cols, from.dtype);
  Stage stage;
  for (int64_t i = 0; i < from.cols; i += kStagedElements) {
    const int64_t count = std::min(kStagedElements, from.cols - i);
    copy_strided(from.address(row, i), from.col_stride, stage.raw.data(), 1, count, from.dtype);
    widen(stage.raw.data(), from.dtype, std::max<int64_t>(count, kLanes), stage.floats.data());
    std::copy_n(stage.floats.begin(), count, to + i);
  }
}

inline void store_staged(const float* from, float factor, const Matrix& to, int64_t row) {
  Stage stage;
  for (int64_t i = 0; i < to.cols; i += kStagedElements) {
    const int64_t count = std::min(kStagedElements, to.cols - i);
    std::copy_n(from + i, count, stage.floats.begin());
    narrow(stage.floats.data(), factor, std::max<int64_t>(count, kLanes), stage.raw.data(),
           to.dtype);
    copy_strided(stage.raw.data(), 1, to.address(row, i), to.col_stride, count, to.dtype);
  }
}

HWY_INLINE bool has_vector_rows(const Matrix& matrix) {
  return matrix.col_stride == 1 && matrix.cols >= kLanes;
}

// Squares of four, for sizes of at least that.
inline void transpose(Lines from, int64_t rows, int64_t cols, Lines to) {
  const hn::Full128<float> four;
  cover<4>(rows, [&](int64_t row) HWY_ATTR {
    cover<4>(cols, [&](int64_t col) HWY_ATTR {
      const auto line = [&](int i) HWY_ATTR { return LoadU(four, from[row + i] + col); };
      const auto even_low = InterleaveLower(four, line(0), line(2));
      const auto even_high = InterleaveUpper(four, line(0), line(2));
      const auto odd_low = InterleaveLower(four, line(1), line(3));
      const auto odd_high = InterleaveUpper(four, line(1), line(3));
      StoreU(InterleaveLower(four, even_low, odd_low), four, to[col] + row);
      StoreU(InterleaveUpper(four, even_low, odd_low), four, to[col + 1] + row);
      StoreU(InterleaveLower(four, even_high, odd_high), four, to[col + 2] + row);
      StoreU(InterleaveUpper(four, even_high, odd_high), four, to[col + 3] + row);
    });
  });
}

HWY_INLINE bool has_vector_columns(const Matrix& matrix) {
  return has_vector_rows(matrix.transposed()) && matrix.cols >= 4;
}

// Calls visit(window, stage) for pieces of four columns, and room for a piece's transpose.
template <class Visit>
HWY_INLINE void for_each_piece(const Matrix& matrix, Visit visit) {
  HWY_ALIGN std::array<float, 4 * kStagedElements> stage;
  cover<4>(matrix.cols, [&](int64_t col) HWY_ATTR {
    for (int64_t row = 0; row < matrix.rows; row += kStagedElements) {
      const int64_t first = std::min(row, matrix.rows - kLanes);
      visit(Window{first, col, std::min(kStagedElements, matrix.rows - first), 4},
            Lines{stage.data(), kStagedElements});
    }
  });
}

inline void load_rows(const Matrix& from, Lines to) {
  if (has_vector_rows(from)) {
    for (int64_t row = 0; row < from.rows; ++row)
      widen(from.address(row, 0), from.dtype, from.cols, to[row]);
  } else if (has_vector_columns(from)) {
    for_each_piece(from, [&](const Window& piece, Lines stage) HWY_ATTR {
      load_rows(piece.of(from).transposed(), stage);
      transpose(stage, piece.cols, piece.rows, {to[piece.row] + piece.col, to.pitch});
    });
  } else {
    for (int64_t row = 0; row < from.rows; ++row) load_staged(from, row, to[row]);
  }
}

inline void store_rows(Lines from, const float* factors, const Matrix& to, bool streamed) {
  const auto factor = [&](int64_t row) { return factors == nullptr ? 1 : factors[row]; };
  if (has_vector_rows(to) && streamed && to.cols * size_of(to.dtype) >= kMinStreamedBytes) {
    for (int64_t row = 0; row < to.rows; ++row)
      stream(from[row], factor(row), to.cols, to.address(row, 0), to.dtype);
  } else if (has_vector_rows(to)) {
    for (int64_t row = 0; row < to.rows; ++row)
      narrow(from[row], factor(row), to.cols, to.address(row, 0), to.dtype);
  } else if (has_vector_columns(to)) {
    for_each_piece(to, [&](const Window& piece, Lines stage) HWY_ATTR {
      transpose({from[piece.row] + piece.col, from.pitch}, piece.rows, piece.cols, stage);
      for (int64_t col = 0; factors != nullptr && col < piece.cols; ++col) {
        for (int64_t i = 0; i < piece.rows; ++i) stage[col][i] *= factors[piece.row + i];
      }
      store_rows(stage, nullptr, piece.of(to).transposed(), false);
    });
  } else {
    for (int64_t row = 0; row < to.rows; ++row) store_staged(from[row], factor(row), to, row);
  }
}

}  // namespace onchip::cpu::HWY_NAMESPACE
