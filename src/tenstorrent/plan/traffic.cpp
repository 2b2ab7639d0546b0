#include "tenstorrent/plan/traffic.h"

namespace onchip::tenstorrent {
namespace {

Traffic operator+(Traffic a, Traffic b) {
  return {a.dram_bytes + b.dram_bytes, a.noc_bytes + b.noc_bytes};
}

Traffic one_pass_over_scores(const Split& split) {
  const int64_t bytes =
      int64_t{split.num_heads} * split.num_strips * split.num_key_tiles * kTileBytes;
  return {bytes, bytes};
}

// Each tile leaves DRAM once for each pass, and reaches a whole row or column of the team.
Traffic tokens(const Split& split, int64_t num_key_passes) {
  const int64_t token_tile_bytes = int64_t{split.num_heads} * split.dim_tiles * kTileBytes;
  const int64_t queries = token_tile_bytes * split.num_strips;
  const int64_t keys = token_tile_bytes * split.num_key_tiles * num_key_passes;
  return {queries + keys, queries * split.team_cols + keys * split.team_rows};
}

Traffic statistics(const Split& split) {
  const int64_t num_pairs = int64_t{split.team_cols} * (split.team_cols - 1);
  return {0, num_pairs * split.num_heads * split.num_strips * kStatsBytes};
}

}  // namespace

Traffic traffic_of(const Plan& plan) {
  const Split& split = plan.split;
  Traffic total = one_pass_over_scores(split) + statistics(split);
  for (int32_t sweep = 0; sweep < num_sweeps(split) && split.dim_tiles == 0; ++sweep) {
    total = total + one_pass_over_scores(split);
  }
  return total + tokens(split, int64_t{plan.num_bands()} * num_sweeps(split));
}

Traffic dedicated_traffic(const Plan& fused, const Plan& softmax) {
  return tokens(fused.split, fused.num_bands()) + one_pass_over_scores(fused.split) +
         traffic_of(softmax);
}

}  // namespace onchip::tenstorrent
