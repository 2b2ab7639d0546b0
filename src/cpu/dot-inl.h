// Queries times keys in fp32. A lane is a key.
namespace onchip::cpu::HWY_NAMESPACE {

inline constexpr int kDotQueries = kIsAvx512 ? kTileQueries : kTileQueries / 2;

HWY_INLINE void dot_in_registers(const float* queries, const float* keys, int64_t dim,
                                 float* scores, int64_t pitch) {
  hn::Vec<Floats> low[kDotQueries];
  hn::Vec<Floats> high[kDotQueries];
  for (int query = 0; query < kDotQueries; ++query) low[query] = high[query] = Zero(Floats{});
  for (int64_t i = 0; i < dim; ++i, queries += kTileQueries, keys += kPanelKeys) {
    const auto low_keys = LoadU(Floats{}, keys);
    const auto high_keys = LoadU(Floats{}, keys + kLanes);
    HWY_UNROLL(12)
    for (int query = 0; query < kDotQueries; ++query) {
      const auto value = Set(Floats{}, queries[query]);
      low[query] = MulAdd(value, low_keys, low[query]);
      high[query] = MulAdd(value, high_keys, high[query]);
    }
  }
  HWY_UNROLL(12)
  for (int query = 0; query < kDotQueries; ++query) {
    StoreU(low[query], Floats{}, scores + query * pitch);
    StoreU(high[query], Floats{}, scores + query * pitch + kLanes);
  }
}

inline void dot(const float* queries, const float* keys, int64_t dim, float* scores,
                int64_t pitch) {
  for (int query = 0; query < kTileQueries; query += kDotQueries) {
    for (int key = 0; key < kPanelKeys; key += 2 * kLanes) {
      dot_in_registers(queries + query, keys + key, dim, scores + query * pitch + key, pitch);
    }
  }
}

}  // namespace onchip::cpu::HWY_NAMESPACE
