// The two ends of a decode step on a GPU. None of them needs scratch memory.
#pragma once

#include "core/tokens.h"
#include "cuda/plan/device_info.h"

namespace onchip::cuda {

Status embed(const EmbedProblem& problem, const DeviceInfo& device);
Status output_head(const HeadProblem& problem, const DeviceInfo& device);
Status sample(const SampleProblem& problem, const DeviceInfo& device);
Status advance(const AdvanceProblem& problem, const DeviceInfo& device);

}  // namespace onchip::cuda
