// Rows of the caller's matrices, to and from fp32. A row's last vector overlaps the one before;
// short and strided rows pass through a vector on the stack.
namespace onchip::cpu::HWY_NAMESPACE {

inline void copy_strided(const std::byte* from, int64_t from_stride, std::byte* to,
                         int64_t to_stride, int64_t count, DType dtype) {
  const auto copy = [&](int64_t size) {
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(to + i * to_stride * size, from + i * from_stride * size, size);
  };
  dtype == DType::kFloat32 ? copy(4) : copy(2);
}

inline void load_row(const Matrix& matrix, int64_t row, int64_t first_col,
                     std::span<float> values) {
  const DType dtype = matrix.dtype;
  const std::byte* first = matrix.address(row, first_col);
  const int64_t last = std::ssize(values) - kLanes;
  if (matrix.col_stride == 1 && last >= 0) {
    for (int64_t i = 0; i < last; i += kLanes)
      StoreU(load_floats(first, dtype, i), Floats{}, &values[i]);
    return StoreU(load_floats(first, dtype, last), Floats{}, &values[last]);
  }
  for (int64_t i = 0; i < std::ssize(values); i += kLanes) {
    const int64_t count = std::min<int64_t>(kLanes, std::ssize(values) - i);
    HWY_ALIGN std::array<std::byte, kLanes * sizeof(float)> raw{};
    std::array<float, kLanes> floats;
    copy_strided(matrix.address(row, first_col + i), matrix.col_stride, raw.data(), 1, count,
                 dtype);
    StoreU(load_floats(raw.data(), dtype, 0), Floats{}, floats.data());
    std::copy_n(floats.begin(), count, &values[i]);
  }
}

inline void store_row(std::span<const float> values, float factor, const Matrix& matrix,
                      int64_t row, int64_t first_col) {
  const DType dtype = matrix.dtype;
  std::byte* first = matrix.address(row, first_col);
  const auto load = [&](const float* from)
                        HWY_ATTR { return Mul(LoadU(Floats{}, from), Set(Floats{}, factor)); };
  const int64_t last = std::ssize(values) - kLanes;
  if (matrix.col_stride == 1 && last >= 0) {
    for (int64_t i = 0; i < last; i += kLanes) store_floats(load(&values[i]), first, dtype, i);
    return store_floats(load(&values[last]), first, dtype, last);
  }
  for (int64_t i = 0; i < std::ssize(values); i += kLanes) {
    const int64_t count = std::min<int64_t>(kLanes, std::ssize(values) - i);
    HWY_ALIGN std::array<std::byte, kLanes * sizeof(float)> raw;
    std::array<float, kLanes> floats{};
    std::copy_n(&values[i], count, floats.begin());
    store_floats(load(floats.data()), raw.data(), dtype, 0);
    copy_strided(raw.data(), 1, matrix.address(row, first_col + i), matrix.col_stride, count,
                 dtype);
  }
}

}  // namespace onchip::cpu::HWY_NAMESPACE
