// Arithmetic that CUDA C++ reaches only through -use_fast_math, or not at all.
#pragma once

namespace onchip::cuda::ptx {

// Within 2 ulp; results below 2^-126 are 0.
__device__ inline float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Rounded to nearest, for x from 1 to 2^100. The library's version branches to a slow path.
__device__ inline float reciprocal(float x) {
  float guess;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(x));
  return fmaf(guess, fmaf(-x, guess, 1), guess);
}

// NaN if either is.
__device__ inline float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

}  // namespace onchip::cuda::ptx
