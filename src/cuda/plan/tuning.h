// Constants chosen with bench/sweep_plans on an H100 SXM.
#pragma once

namespace onchip::cuda::tuning {

// Bytes that an SM keeps in flight while it fills its ring. This saturates device memory; more only
// lengthens the queues that the running kernel's x must wait in.
inline constexpr int kBytesInFlight = 24 << 10;

// Read into L2, past the ring, while the preceding kernel ends.
inline constexpr int kPrefetchBytes = 16 << 10;

// The next kernel starts when a block has this much left to load, plus a share of all it loads.
inline constexpr int kReleaseBytes = 36 << 10;
inline constexpr double kReleaseShare = 0.1;

}  // namespace onchip::cuda::tuning
