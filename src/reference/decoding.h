// What a decode step adds to `linear` and `attention`, in fp64.
#pragma once

#include "core/fusions.h"
#include "core/plain_weight.h"
#include "core/tokens.h"

namespace onchip::reference {

void fused_linear(const Matrix& x, const PlainWeight& w, const std::optional<Matrix>& bias,
                  const LinearFusions<Matrix>& fusions, const Matrix& y);
// With no fusions, these two are the plain operations.
void fused_attention(const AttendProblem& problem);

void output_head(const HeadProblem& problem);
void sample(const SampleProblem& problem);

}  // namespace onchip::reference
