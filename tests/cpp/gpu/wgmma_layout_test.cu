// wgmma reads the packed layout as it is: a word of codes is its A fragment, and x needs no
// reordering along k. Kernels for large batches can therefore share one copy of the weights.
#include "cuda/device/barrier.cuh"
#include "cuda/device/dequantize.cuh"
#include "cuda/layout/packed_layout.h"
#include "gpu/gpu_test.h"

namespace onchip::testing {
namespace {

using namespace cuda;

constexpr int kRows = 64;
constexpr int kTokens = 8;
constexpr int kCoreMatrixBytes = 128;  // 8 tokens x 8 inputs

// sums[64, 8] += a[64, 16] * b[16, 8], with b as two core matrices at `address`.
__device__ void wgmma(float4& sums, uint4 a, uint32_t address) {
  const uint64_t descriptor = (address & 0x3ffff) >> 4 | uint64_t{kCoreMatrixBytes >> 4} << 16;
  asm volatile(
      "wgmma.fence.sync.aligned;"
      "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, {%4, %5, %6, %7}, %8, "
      "1, 1, 1, 0;"
      "wgmma.commit_group.sync.aligned;"
      "wgmma.wait_group.sync.aligned 0;"
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor)
      : "memory");
}

// One warpgroup, four tiles, one unit in one run.
__global__ void wgmma_tile(const char* records, PackedLayout layout, const uint4* x, float* y) {
  __shared__ alignas(128) uint4 core_matrices[kUnitSlots / 8][kTokens];
  const int tile = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  core_matrices[threadIdx.x % 16][threadIdx.x / 16] = x[threadIdx.x];
  isa::fence_proxy_async();
  __syncthreads();

  const char* record = records + layout.record_offset(0, tile);
  const Dequantizer<__half> dequantizer(record[layout.zeros_offset + lane / 4]);
  float4 sums = {};
  for (int step = 0; step < kUnitSteps; ++step) {
    const uint32_t word = reinterpret_cast<const uint32_t*>(record)[code_word(step, lane)];
    wgmma(sums, dequantizer.fragment(word), __cvta_generic_to_shared(core_matrices[2 * step]));
  }
  const float2 scales =
      __half22float2(reinterpret_cast<const __half2*>(record + kCodeBytes)[lane / 4]);
  constexpr float kGain = Format<__half>::kGain;
  float* out = y + lane % 4 * 2 * kRows + tile * kTileRows + lane / 4 * 2;
  out[0] = kGain * scales.x * sums.x;
  out[kRows] = kGain * scales.x * sums.y;
  out[1] = kGain * scales.y * sums.z;
  out[kRows + 1] = kGain * scales.y * sums.w;
}

using Wgmma = GpuTest;

TEST_F(Wgmma, ReadsThePackedLayout) {
  const PlainWeight plain = random_weight({kUnitSlots, kRows, kUnitSlots, Shift::kZeroPoints});
  const HostMatrix x = random_matrix(DType::kFloat16, kTokens, kUnitSlots);
  const GpuWeight w(plain);
  const GpuMatrix gpu_x(x);
  const GpuMatrix y({DType::kFloat32, kTokens, kRows});
  y.poison();
  wgmma_tile<<<1, 4 * kWarpSize>>>(
      static_cast<const char*>(w.packed.data), layout_of(w.packed.spec, w.packed.packing),
      static_cast<const uint4*>(gpu_x.view().data), static_cast<float*>(y.view().data));
  EXPECT_LE(relative_error(y.download(), exact_linear(x, plain)), tolerance(DType::kFloat32));
}

}  // namespace
}  // namespace onchip::testing
