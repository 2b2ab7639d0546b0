// One token for each row of logits, with no sort.
//
// A team of blocks sweeps its row once for the peak, which is all that greedy needs, up to four
// times for each of top-k and top-p, and once to draw. Masses are integers, so the token depends
// neither on the order of the additions nor on the size of the team.
#include <algorithm>
#include <bit>
#include <cfloat>
#include <numbers>

#include "core/math.h"
#include "cuda/ptx/control.cuh"
#include "cuda/runtime/launch.h"
#include "cuda/tokens/sample_select.cuh"
#include "cuda/tokens/tokens.h"

namespace onchip::cuda {
namespace sampler {
namespace {

struct Peak {
  float logit;  // NaN if the row has one
  int token;    // the first that has it
};

// A key over the complement of its token, so that the first of equal logits is the largest.
__device__ Mass ranked(uint32_t key, int token) {
  return Mass{key} << 32 | ~static_cast<uint32_t>(token);
}

__device__ Mass largest_in_warp(Mass own) {
  const auto high = static_cast<uint32_t>(own >> 32);
  const uint32_t top = __reduce_max_sync(~0U, high);
  return Mass{top} << 32 | __reduce_max_sync(~0U, high == top ? static_cast<uint32_t>(own) : 0);
}

__device__ Peak find_peak(Team& team, const Row& row) {
  Mass best = 0;
  row.sweep(team.warp(), [&](const Octet& logits, int token) {
    float peak = logits[0];
    for (int i = 1; i < kOctet; ++i) peak = ptx::max_or_nan(peak, logits[i]);
    int first = 0;
    for (int i = kOctet - 1; i >= 0; --i) first = logits[i] == peak ? i : first;
    best = max(best, ranked(key_of(peak), token + first));
  });
  const Mass* of_warps = team.gather(largest_in_warp(best));
  for (int warp = lane_index(); warp < team.num_warps(); warp += kWarpSize)
    best = max(best, of_warps[warp]);
  best = largest_in_warp(best);
  return {logit_of(best >> 32), static_cast<int>(~best)};
}

__device__ double fraction_of(const Params& p, int64_t row) {
  int64_t counter = 0;
  if (p.counters.data != nullptr) {
    const void* address = address_in(p.counters, 0, row);
    counter = p.counters.dtype == DType::kInt32 ? *static_cast<const int32_t*>(address)
                                                : *static_cast<const int64_t*>(address);
  }
  return random_fraction(p.sampling.seed, counter, row);
}

// Only the team's first warp gets the token: it finds the span that holds it, and then walks that.
__device__ int draw(Team& team, const Row& row, const Masses& masses) {
  Mass own = 0;
  row.sweep(team.warp(), [&](const Octet& logits, int /*token*/) {
    for (int i = 0; i < kOctet; ++i) own += masses.of(logits[i]);
  });
  for (int distance = 1; distance < kWarpSize; distance *= 2)
    own += __shfl_xor_sync(~0U, own, distance);
  const Mass* of_warps = team.gather(own);
  if (team.warp() != 0) return kNoToken;

  const WarpSums spans([&](int i) {
    const int warp = lane_index() * kOctet + i;
    return warp < team.num_warps() ? of_warps[warp] : 0;
  });
  Crossing span = spans.reach(share_of(spans.total(), fraction_of(masses.p, team.row())));
#pragma unroll 1
  for (int offset = 0; offset < masses.p.span; offset += kWarpCols) {
    const Octet logits = row.read(span.index, offset);
    const WarpSums tokens([&](int i) { return masses.of(logits[i]); });
    if (span.left <= tokens.total())
      return row.first_token(span.index, offset) + tokens.reach(span.left).index;
    span.left -= tokens.total();
  }
  return kNoToken;
}

__device__ int choose(const Params& p, Team& team) {
  const Row row(p, team.row());
  const Peak peak = find_peak(team, row);
  if (!isfinite(peak.logit)) return kNoToken;
  if (p.sampling.temperature == 0) return peak.token;

  Masses masses{p, peak.logit};
  if (p.sampling.top_k > 0 && p.sampling.top_k < p.vocabulary)
    masses.least = least_key(team, row, masses, Cut::kTopK);
  if (p.sampling.top_p < 1) masses.least = least_key(team, row, masses, Cut::kTopP);
  return draw(team, row, masses);
}

__global__ void __launch_bounds__(kThreads, 1) sample_rows(const __grid_constant__ Params p) {
  if (p.sampling.temperature != 0) clear_bins();
  Team team(p.num_blocks);
  ptx::wait_for_preceding_kernel();
  ptx::release_next_kernel();

  const int token = choose(p, team);
  if (team.rank() == 0 && threadIdx.x == 0) *address_in(p.tokens, 0, team.row()) = token;
}

// The most that all have work, and that leave every row a team at once.
int blocks_for(const Shape& shape, const DeviceInfo& device) {
  auto count =
      static_cast<int>(std::min<int64_t>(ceil_div(shape[1], kThreads * kOctet), kMaxBlocks));
  while (count > 1 && device.max_clusters[count] < shape[0]) --count;
  return count;
}

// Finite and positive, so that neither the peak nor -inf gives a NaN.
float rate_of(double temperature) {
  if (temperature == 0) return FLT_MAX;
  return static_cast<float>(
      std::clamp<double>(std::numbers::log2e / temperature, FLT_MIN, FLT_MAX));
}

}  // namespace
}  // namespace sampler

Status sample(const SampleProblem& problem, const DeviceInfo& device) {
  using namespace sampler;
  const Shape& shape = problem.logits.shape;
  if (shape[0] > kMaxGridBlocks)
    return unsupported("sample: logits has ", shape[0], " rows; a GPU takes ", kMaxGridBlocks);
  const auto vocabulary = static_cast<int>(shape[1]);
  const int num_blocks = blocks_for(shape, device);
  const Params params{
      .logits = on_device<const char>(matrix_at(problem.logits, 0)),
      .counters = on_device<const char>(row_of(problem.counters).value_or(Matrix{})),
      .tokens = on_device<int32_t>(row_of(problem.tokens)),
      .sampling = problem.sampling,
      .rate = rate_of(problem.sampling.temperature),
      .peak_mass = 0x1p63F / static_cast<float>(std::bit_ceil(static_cast<uint32_t>(vocabulary))),
      .vocabulary = vocabulary,
      .span = round_up(ceil_div(vocabulary, num_blocks * kWarps), kOctet),
      .num_blocks = num_blocks};
  const Launch config{.kernel = reinterpret_cast<const void*>(&sample_rows),
                      .grid = dim3(shape[0] * num_blocks),
                      .num_threads = kThreads,
                      .cluster_size = num_blocks,
                      .shared_bytes = sizeof(Shared),
                      .overlap = device.can_overlap,
                      .stream = static_cast<cudaStream_t>(problem.stream)};
  ONCHIP_TRY(lift_limits(config.kernel, Carveout::kCache, device));
  return launch(config, &params);
}

}  // namespace onchip::cuda
