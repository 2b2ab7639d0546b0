// Times launches in a CUDA graph.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <thread>

#include "support/gpu.h"

namespace onchip::bench {

using testing::require;

// Microseconds for one of `num_rounds` calls of `launch(round, stream)`: the median of three
// replays.
inline double time_us(int64_t num_rounds,
                      const std::function<void(int64_t, cudaStream_t)>& launch) {
  static cudaStream_t stream = nullptr;
  static std::array<cudaEvent_t, 4> marks{};
  if (stream == nullptr) {
    require(cudaStreamCreate(&stream));
    for (cudaEvent_t& mark : marks) require(cudaEventCreate(&mark));
  }
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int64_t round = 0; round < num_rounds; ++round) launch(round, stream);
  require(cudaStreamEndCapture(stream, &graph));
  require(cudaGraphInstantiate(&runnable, graph));
  for (cudaEvent_t mark : marks) {
    require(cudaGraphLaunch(runnable, stream));
    require(cudaEventRecord(mark, stream));
  }
  require(cudaStreamSynchronize(stream));
  require(cudaGraphExecDestroy(runnable));
  require(cudaGraphDestroy(graph));

  std::array<float, 3> ms{};
  for (size_t i = 0; i < ms.size(); ++i)
    require(cudaEventElapsedTime(&ms[i], marks[i], marks[i + 1]));
  std::ranges::sort(ms);
  // Or the power limit would slow the next plan down.
  std::this_thread::sleep_for(std::chrono::duration<float, std::milli>(4 * ms[1]));
  return 1e3 * ms[1] / static_cast<double>(num_rounds);
}

}  // namespace onchip::bench
